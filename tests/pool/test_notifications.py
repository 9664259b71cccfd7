"""Notification of a job's or a cluster's end, through each channel."""

import email
import email.policy
import mailbox
import socket

import pytest
from aiosmtpd.controller import Controller

from tests.pools import read, script, until


def parse(data):
    return email.message_from_bytes(data, policy=email.policy.default)


def subjects_about(pool, cluster, count):
    until(lambda: len(list(pool.client.events(cluster, types=["notification_sent"]))) >= count)
    box = mailbox.mbox(pool.home.logs / "notifications.mbox", factory=lambda file: parse(file.read()))
    subjects = [message["Subject"] for message in box]
    box.close()
    return sorted(each for each in subjects if f"Job {cluster}." in each or f"Cluster {cluster} " in each)


def test_each_level_hears_of_what_it_asks_for(pool):
    script("job.sh", 'exit "$1"')
    cluster = pool.submit("""
        executable = job.sh
        queue notification, arguments from (
          never, 1
          error, 0
          error, 3
          complete, 0
          start, 0
        )""")
    pool.finish(cluster)
    assert subjects_about(pool, cluster, 3) == [
        f"[Roost] Job {cluster}.2 failed with exit code 3",
        f"[Roost] Job {cluster}.3 succeeded",
        f"[Roost] Job {cluster}.4 started",
    ]


def test_whole_cluster_gets_one_message_when_its_last_job_ends(pool):
    script("job.sh", "exit $(($1 == 1))")
    cluster = pool.submit("""
        executable = job.sh
        arguments = $(Process)
        notification = complete
        notify_scope = cluster
        requirements = ProcId != 4
        max_idle = 2
        queue 5""")
    pool.finish(f"{cluster}.0-3")
    pool.client.remove(cluster)
    assert subjects_about(pool, cluster, 1) == [
        f"[Roost] Cluster {cluster} ended: 3 succeeded, 1 failed, 1 removed"
    ]


@pytest.fixture
def mail_server():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(
        Inbox(), hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=60
    )
    server.start()
    yield server
    server.stop()


def test_smtp_and_command_with_a_copy_and_no_repeat_after_a_restart(make_pool, mail_server, tmp_path):
    notify = {"smtp_host": "127.0.0.1", "smtp_port": mail_server.port, "domain": "example.org"}
    notify |= {"command": ["tee", "-a", str(tmp_path / "piped")], "administrator": "admin@example.org"}
    pool = make_pool(notify=notify)
    submit = "executable=/bin/true\nrequirements=false\nnotification=always\nnotify_user=ada\nqueue"
    for count in (1, 2):
        pool.client.remove(pool.submit(submit), reason="déjà vu\nBcc: eve@example.org")
        until(lambda count=count: len(list(pool.client.events(types=["notification_sent"]))) == count)
        if count == 1:
            pool.kill("access")
    assert [mail.rcpt_tos for mail in mail_server.handler] == [["ada@example.org", "admin@example.org"]] * 2
    assert parse(mail_server.handler[0].content)["Subject"].startswith(
        "[Roost] Job 1.0 was removed: déjà vu Bcc:"
    )
    assert read("piped").count("\nCc: admin@example.org\n") == 2
