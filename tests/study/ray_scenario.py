"""Start two Ray nodes, build on them, and kill a worker in mid-build. Run it in namespaces of its own."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

HEAD, OTHER = "127.0.0.2", "127.0.0.3"  # for 127.0.0.1, Ray would go and look for a public address
ADDRESS = f"{HEAD}:6379"
# Only the driver sees the inputs.
HIDE = 'mkdir "$0/hidden" && mount --bind "$0/inputs" "$0/hidden" && exec "$@"'


def busy_worker():
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith("ray::_work") and process.children():
                return process
    return None


def main(folder, *arguments):
    assert os.getpid() == 1 and list(psutil.net_if_addrs()) == ["lo"]
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    start = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--num-cpus=1",
        "--num-gpus=0",
        "--disable-usage-stats",
    ]
    start += ["--object-store-memory=100000000"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        subprocess.run(
            [
                *start,
                "--head",
                f"--node-ip-address={HEAD}",
                "--port=6379",
                "--include-dashboard=false",
                f"--temp-dir={scratch}",
            ],
            check=True,
        )
        subprocess.run([*start, f"--address={ADDRESS}", f"--node-ip-address={OTHER}"], check=True)
        command = [sys.executable, "-m", "edgeproof", *arguments, "--ray", ADDRESS]
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", HIDE, folder, *command]) as driver:
            while driver.poll() is None and not (worker := busy_worker()):
                time.sleep(0.2)
            if worker:
                worker.kill()
                nodes = sum(process.name() == "raylet" for process in psutil.process_iter())
                print(f"Killed a worker on a cluster of {nodes} nodes", flush=True)
    sys.exit(driver.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
