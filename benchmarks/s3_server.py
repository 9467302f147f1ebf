"""An S3 server on loopback: SeaweedFS if `weed` is on the PATH, and otherwise moto's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

BUCKET = "trial"
_KEY = "dummy"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def s3_server() -> Iterator[dict[str, str]]:
    """Yield the variables that lead a client to it, and away from any real account."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    port, *other_ports = free_ports(8)
    endpoint = f"http://127.0.0.1:{port}"
    variables = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), _KEY) | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=_KEY,
        aws_secret_access_key=_KEY,
        config=Config(retries={"max_attempts": 0}, proxies={}, defaults_mode="legacy"),
    )
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        command = _seaweed(Path(folder), port, other_ports) if shutil.which("weed") else moto
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | variables)
        try:
            deadline = time.monotonic() + 120
            while True:
                try:
                    if not client.list_buckets().get("Buckets"):
                        client.create_bucket(Bucket=BUCKET)
                    client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
                    break
                except (BotoCoreError, ClientError) as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"No S3 server:\n{Path(folder, 'log').read_text()[-2000:]}") from error
                    time.sleep(0.25)
            yield variables
        finally:
            server.kill()
            server.wait()


def _seaweed(folder: Path, s3_port: int, ports: list[int]) -> list[str]:
    identity = {"name": _KEY, "credentials": [{"accessKey": _KEY, "secretKey": _KEY}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        "s3.port.grpc",
        *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
    ]
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3", f"-s3.port={s3_port}", "-s3.port.iceberg=0"),
        f"-s3.config={folder / 's3.json'}",
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
