"""What Roost asks of any stream, where nats-py has no call for it or too bare a one."""

import json
from typing import Any

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from roost.events.retrying import ANSWER_PATIENCE_S, insist

NO_MESSAGE_CODE = 10037
WRONG_LAST_SEQUENCE_CODE = 10071


async def ask(connection: Nats, subject: str, body: bytes, patience_s: float) -> Any:
    """A request to JetStream's own API. Raises `APIError` if it is refused."""
    answer = json.loads((await connection.request(subject, body, patience_s)).data)
    if "error" in answer:
        raise APIError.from_error(answer["error"])
    return answer


async def subjects_from(
    connection: Nats, stream: str, pattern: str, offset: int, patience_s: float
) -> tuple[list[str], int]:
    """A page of a stream's subjects, and how many there are. nats-py can ask only for the first page."""
    request = json.dumps({"subjects_filter": pattern, "offset": offset}).encode()
    answer = await ask(connection, f"{api.DEFAULT_PREFIX}.STREAM.INFO.{stream}", request, patience_s)
    return list(answer["state"].get("subjects") or ()), answer.get("total", 0)


async def message_in(
    connection: Nats, stream: str, sequence: int | None = None, subject: str | None = None
) -> api.RawStreamMsg | None:
    """The one at a sequence, or a subject's last. Waits for the brokers if they are away."""

    async def look_up() -> api.RawStreamMsg | None:
        try:
            return await connection.jetstream(timeout=ANSWER_PATIENCE_S).get_msg(stream, sequence, subject)
        except NotFoundError as error:
            # A broker that is starting may not know the stream yet.
            if error.err_code != NO_MESSAGE_CODE:
                raise
            return None

    return await insist(look_up)


async def publish_if_expected(connection: Nats, subject: str, body: bytes, headers: dict[str, str]) -> bool:
    """False if the subject's last sequence is not the one that the headers expect."""
    try:
        await connection.jetstream().publish(subject, body, headers=headers)
    except APIError as error:
        if error.err_code != WRONG_LAST_SEQUENCE_CODE:
            raise
        return False
    return True


def id_of(message: Msg | api.RawStreamMsg) -> str:
    return (message.headers or {}).get(api.Header.MSG_ID, "")
