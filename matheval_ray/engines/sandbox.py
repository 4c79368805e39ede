"""Running a model's Python under bubblewrap: no network, no user files or environment, one process, bounded."""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from typing import NamedTuple

from matheval_ray.config import Tools
from matheval_ray.errors import InputError, MathevalError

SCRATCH_BYTES = 64 << 20
NOBODY = 65534
_READY = b"ready\n"

# Root is exempt from the process limit, so root becomes nobody first. The limits are hard: the code can't lift them.
_LAUNCHER = f"""
import ast, os, resource, sys, traceback
source, memory = sys.stdin.buffer.read().decode(), int(sys.argv[1]) << 20
if os.getuid() == 0:
    os.setgid({NOBODY})
    os.setuid({NOBODY})
for limit, value in ("AS", memory), ("NPROC", 1), ("CORE", 0), ("NOFILE", 64), ("FSIZE", {SCRATCH_BYTES}):
    resource.setrlimit(getattr(resource, "RLIMIT_" + limit), (value, value))
os.write(1, {_READY!r})
try:
    tree, names = ast.parse(source), dict(__name__="__main__")
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<code>", "exec"), names)
    value = eval(compile(ast.Expression(last.value), "<code>", "eval"), names) if last else None
    if callable(names.get("solution")) and source.count("solution(") == 1:
        value = names["solution"]()
    if value is not None:
        print(value)
except Exception as error:
    sys.exit(traceback.format_exception_only(error)[-1].strip())
"""


class Step(NamedTuple):
    code: str
    output: str
    error: bool


def _command(tools: Tools) -> list[str]:
    if not (bwrap := shutil.which("bwrap")):
        raise MathevalError("The model's code needs a sandbox, and bwrap is not installed.")
    command = [bwrap, "--die-with-parent", "--new-session", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
    command += ["--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL"]
    as_root = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    command += as_root if os.getuid() == 0 else ["--unshare-user", "--disable-userns"]
    command += ["--perms", "1777", "--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    # Only the interpreter and its libraries: a prefix such as /usr/local or a home directory may hold much else.
    python = {
        f"{prefix}/{part}" for prefix in (sys.prefix, sys.base_prefix) for part in ("bin", "lib", "lib64", "pyvenv.cfg")
    }
    visible = {
        "/usr/lib",
        "/usr/lib64",
        "/lib",
        "/lib64",
        "/etc/ld.so.cache",
        os.path.realpath(sys.executable),
        *python,
    }
    for path in sorted(filter(os.path.exists, visible)):
        parents = [path[:at] for at, char in enumerate(path) if char == "/" and at]
        command += [*(word for parent in parents for word in ("--dir", parent)), "--ro-bind", path, path]
    for device in ("/dev/null", "/dev/urandom"):
        command += ["--dir", "/dev", "--dev-bind", device, device]
    return [
        *command,
        "--remount-ro",
        "/",
        sys.executable,
        "-I",
        "-u",
        "-X",
        "utf8",
        "-c",
        _LAUNCHER,
        str(tools.memory_mb),
    ]


async def execute(code: str, tools: Tools) -> Step:
    """What the code prints, plus the value of its last expression or of `solution()`, or else its error."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *_command(tools),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.STDOUT,
        env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "HOME": "/tmp"},
    )
    assert process.stdin and process.stdout
    output, note, most = b"", "", len(_READY) + 4 * tools.max_output_chars
    try:
        async with asyncio.timeout(tools.timeout_seconds):
            process.stdin.write(code.encode())
            process.stdin.close()
            while len(output) <= most and (data := await process.stdout.read(1 << 16)):
                output += data
            if len(output) <= most:
                await process.wait()
    except TimeoutError:
        note = f"\nTimeoutError: still running after {tools.timeout_seconds:g} seconds"
    finally:
        failed = process.returncode != 0
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    text = output.removeprefix(_READY).decode(errors="replace").strip()
    if not output.startswith(_READY):
        raise MathevalError(f"The sandbox did not start: {text or note.strip()}")
    if len(text) > tools.max_output_chars:
        text = text[: tools.max_output_chars] + "\n[output cut]"
    return Step(code, (text + note).strip(), failed)


async def check_sandbox(tools: Tools, refusal: type[MathevalError] = InputError) -> None:
    try:
        await execute("", tools.model_copy(update={"timeout_seconds": 60}))
    except MathevalError as error:
        remedy = "It needs namespaces and bubblewrap 0.8 or later, on every node: sudo apt-get install bubblewrap"
        raise refusal(f"tools: {error}\n{remedy}") from None
