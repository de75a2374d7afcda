"""The real adb and the real adbd, with stand-ins for the rest of Android.

Debian's adbd is a root shell without a password on every interface. It runs only in network, mount and
process namespaces of its own, with vsock denied, and all of it ends with the `unshare` that holds them.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.runtime_bench import peers

SERIAL, SECOND_SERIAL, LOCKED_SERIAL = "127.0.0.1:5555", "127.0.0.2:5555", "127.0.0.1:5557"
DISK_BYTES = 32 * 2**20
BIG_CORE = max(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
PROPERTIES = {
    "product.model": "Stand-in",
    "product.cpu.abi": "x86_64",
    "soc.model": "SM0",
    "build.version.release": "15",
}

# Answers every adb packet with a challenge, as a phone does until its owner allows the computer.
_LOCKED_PHONE = """
import socket, struct
server = socket.create_server(("127.0.0.1", 5557))
while True:
    link = server.accept()[0].makefile("rwb")
    while header := link.read(24):
        _, kind, _, size, _, _ = struct.unpack("<6I", header)
        link.read(size)
        if kind != 3:  # the computer's public key, which would bring up the dialog
            link.write(struct.pack("<6I", 0x48545541, 1, 0, 20, 0, 0x48545541 ^ 0xFFFFFFFF) + bytes(20))
            link.flush()
"""
_BOOT = f"""
set -e
ip link set lo up
mount -t tmpfs tmpfs root
for folder in /*; do
    if [ -L $folder ]; then cp -P $folder root/
    elif [ -d $folder ] && [ $folder != /sys ] && [ $folder != /data ]; then
        mkdir root$folder && mount --rbind $folder root$folder
    fi
done
mkdir -p root/data/local/tmp
mount -t tmpfs -o size={DISK_BYTES} tmpfs root/data/local/tmp
for core in $(seq 0 {BIG_CORE}); do
    clocks=root/sys/devices/system/cpu/cpu$core/cpufreq
    mkdir -p $clocks
    echo $((core == {BIG_CORE} ? 3000000 : 1800000)) >$clocks/cpuinfo_max_freq
done
{shlex.join([sys.executable, "-c", _LOCKED_PHONE])} &
adb nodaemon server &
while true; do
    LD_PRELOAD={peers.NATIVE}/no_vsock.so ADBD_PORT=5555 chroot root adbd &
    echo $! >adbd.pid
    wait $! || sleep 0.1
done
"""


class FakePhone:
    def __init__(self, folder):
        self.folder = folder
        (folder / "root").mkdir()
        tools = f"{peers.NATIVE}/usr/lib/android-sdk/platform-tools"
        adb_settings = {"ANDROID_ADB_SERVER_PORT": "5038", "ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}
        adb_settings |= {"HOME": str(folder), "TMPDIR": str(folder), "LD_LIBRARY_PATH": peers.LIBRARIES}
        peers.write_script(folder / "bin/getprop", 'sed -n "s/^$1=//p" $PHONE/properties')
        # Each look takes one line of the file, and the last line stays.
        peers.write_script(
            folder / "bin/dumpsys",
            'if [ $1 = battery ]; then echo "  temperature: 303"; else\n'
            'echo "Thermal Status: $(head -1 $PHONE/heat)"; sed -i "1{\\$!d}" $PHONE/heat; fi',
        )
        # As toybox does, it exits if every core that it is given is parked.
        peers.write_script(
            folder / "bin/taskset",
            'if [ $((0x$1 & ~$(cat $PHONE/parked))) != 0 ]; then exec /usr/bin/taskset "$@"; fi\n'
            """echo "taskset: failed to set pid $$'s affinity: Invalid argument" >&2; exit 1""",
        )
        self.classic = self._program("classic", "benchmark_model('classic')")
        self.new = self._program("new", "benchmark_model('new')  # BENCHMARK RESULTS")
        self.perf_test = self._program("perf_test", "perf_test()")
        self._write_defaults()
        path = f"{folder}/bin:{tools}:/usr/sbin:/usr/bin:/sbin:/bin:{peers.NATIVE}/bin"
        with (folder / "log").open("wb") as log:
            self._holder = subprocess.Popen(
                ["unshare", "-nmpf", "--mount-proc", "--kill-child", "sh", "-c", _BOOT],
                cwd=folder,
                env={"PATH": path, "PHONE": str(folder), **adb_settings},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        settings = shlex.join(f"{name}={value}" for name, value in adb_settings.items())
        enter = f"nsenter --net=/proc/{self._holder.pid}/ns/net"
        self.adb_program = peers.write_script(
            folder / "host/adb", f'exec {enter} env {settings} {tools}/adb "$@"'
        )

    def wait_for_server(self):
        """Before it listens, a client would start a server of its own."""
        sockets = Path(f"/proc/{self._holder.pid}/net/tcp")
        peers.eventually(lambda: (self.folder / "adbd.pid").exists() and f":{5038:X} " in sockets.read_text())

    def stop(self):
        self._holder.kill()
        self._holder.wait()

    def reset(self):
        self._write_defaults()
        if self.adb("devices").split()[4:] != [SERIAL, "device"]:
            self.adb("disconnect")
            self.plug(SERIAL)
        self.shell("find /data/local/tmp -mindepth 1 -delete")

    def plug(self, serial, state="device"):
        def is_listed():
            self.adb("connect", serial)
            return f"{serial}\t{state}" in self.adb("devices")

        peers.eventually(is_listed)

    def adb(self, *arguments):
        return subprocess.run(
            [self.adb_program, *arguments], capture_output=True, text=True, timeout=30
        ).stdout

    def shell(self, script):
        return self.adb("-s", SERIAL, "shell", script)

    def set(self, name, text):
        (self.folder / name).write_text(text)

    def describe_as(self, properties):
        self.set(
            "properties", "".join(f"ro.{name}={value}\n" for name, value in (PROPERTIES | properties).items())
        )

    def become_arm(self):
        self.describe_as({"product.cpu.abi": "arm64-v8a"})
        peers.write_script(self.folder / "bin/phone-python", f'exec {peers.ARM_PYTHON} "$@"')

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    @property
    def is_hanging(self):
        return (self.folder / "hanging").exists()

    def leftovers(self):
        """Files in its working folder, and benchmarks that still run."""
        return self.shell(
            "ls -A /data/local/tmp; grep -ls '[-]-graph=' /proc/[0-9]*/cmdline; echo end"
        ).split()[:-1]

    def _program(self, name, call):
        path = self.folder / "programs" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            f"#!/usr/bin/env phone-python\nimport sys\nsys.path.append({str(Path(__file__).parent)!r})\n"
            f"import stand_in_benchmark\nstand_in_benchmark.{call}\n"
        )
        return path

    def _write_defaults(self):
        self.describe_as({})
        for name, text in {"fault": "", "calls": "", "heat": "0\n", "parked": "0"}.items():
            self.set(name, text)
        (self.folder / "hanging").unlink(missing_ok=True)
        peers.write_script(self.folder / "bin/phone-python", f'exec "{sys.executable}" "$@"')
