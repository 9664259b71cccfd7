"""moto's server on loopback, behind what it lacks of EC2: client tokens, refusals, lag, and VMs that run."""

import base64
import io
import logging
import re
import threading
from collections import Counter, defaultdict

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import StateReason
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

REGION, KEY, SECRET = "us-east-1", "AKIADUMMYDUMMYDUMMY0", "a-dummy-secret-for-moto"


class FakeEc2:
    def __init__(self, guests):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._guests, self._moto = guests, DomainDispatcherApplication(create_backend_app)
        self._backend, self._by_token = ec2_backends[DEFAULT_ACCOUNT_ID][REGION], {}
        self._backend.reservations.clear()
        self._lock = threading.Lock()
        # For each action, what its next calls are answered with: a status, a code and a message.
        self.refusals, self.calls = defaultdict(list), Counter()
        self.lags, self.requests = False, []
        # Called once an instance exists, and before the caller hears so.
        self.before_answering = lambda: None
        self._server = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.client = boto3.client(
            "ec2", REGION, endpoint_url=self.url, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )
        self.image = next(ami.id for ami in self._backend.amis.values() if ami.root_device_type == "ebs")
        self.settings = {"driver": "ec2", "region": REGION, "endpoint": self.url, "type": "m5.large"}
        self.settings |= {"image": self.image, "access_key_id": KEY, "secret_access_key": SECRET}
        self.settings["metadata_url"] = self.url
        # Whether the next instance to ask is told that it is reclaimed, and the access keys that see none.
        self.gives_notice, self.other_accounts, self.revoked = False, set(), set()
        self.forms = {}

    def stop(self):
        self._server.shutdown()

    def states(self):
        with self._lock:
            reservations = self._backend.reservations.values()
            return {each.id: each.state for reservation in reservations for each in reservation.instances}

    def end(self, instance_id, code):
        self._guests.destroy(instance_id)
        with self._lock:
            if (instance := self._backend.get_instance(instance_id)).state != "terminated":
                instance.terminate()
                instance.state_reason = StateReason(f"{code}: it has ended", code)

    def _answer(self, request):
        request.get_data()
        if request.path.startswith("/latest/"):
            return self._metadata(request)
        form = request.form.to_dict()
        action, key = form["Action"], re.search(r"Credential=(\w+)", request.headers["Authorization"])[1]
        self.calls[action] += 1
        self.forms[action] = form
        if key in self.revoked:
            return _error(401, "AuthFailure", "AWS was not able to validate the provided access credentials")
        if self.refusals[action]:
            return _error(*self.refusals[action].pop(0))
        if action == "DescribeInstances" and (self.lags or key in self.other_accounts):
            return Response("<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>")
        with self._lock:
            if earlier := action == "RunInstances" and self._by_token.get(form["ClientToken"]):
                return earlier[1] if earlier[0] == form else _error(400, "IdempotentParameterMismatch", "")
            body = request.get_data()
            response = Response.from_app(self._moto, request.environ | {"wsgi.input": io.BytesIO(body)}, True)
            if is_new := action == "RunInstances" and response.status_code == 200:
                self._by_token[form["ClientToken"]] = form, response
        if is_new and "UserData" in form:
            self.requests.append(form)
            name = re.search(r"<instanceId>(.*?)<", response.get_data(as_text=True))[1]
            script = base64.b64decode(form["UserData"]).decode()
            self._guests.boot(name, script, lambda: self.end(name, "Client.InstanceInitiatedShutdown"))
            self.before_answering()
        elif action == "TerminateInstances":
            self._guests.destroy(form["InstanceId.1"])
        return response

    def _metadata(self, request):
        """Version 2 of the service that an instance sees."""
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return Response(
                "a-token", 200 if "X-aws-ec2-metadata-token-ttl-seconds" in request.headers else 400
            )
        if request.headers.get("X-aws-ec2-metadata-token") != "a-token":
            return Response("", 401)
        self.calls[request.path] += 1
        is_due = self.gives_notice and request.path == "/latest/meta-data/spot/instance-action"
        if is_due:
            # All instances ask at one address, and the successor of this one must not be told too.
            self.gives_notice = False
        return Response('{"action": "terminate", "time": "2030-01-01T00:00:00Z"}', 200 if is_due else 404)


def _error(status, code, message):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(f"<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>", status)
