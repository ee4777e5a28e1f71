"""`cmpshim run`, `env` and `service`, and the command line itself."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from conftest import BUILD, ROOT, SHIM
from test_preload import compile_c, stand_in

from .conftest import Command, copy_of_the_build

COMMANDS = [
    "run",
    "status",
    "doctor",
    "env",
    "service",
    "tune",
    "bench",
    "explain",
    "table list",
    "table clear",
    "table export",
    "table import",
    "config check",
    "config show",
]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(cmpshim, command):
    assert f"Examples:\n  cmpshim {command}" in cmpshim(*command.split(), "--help").stdout


def test_a_wrong_command_line_is_explained(cmpshim):
    assert 'the nearest is "doctor"' in cmpshim("docter", status=2).stderr
    assert "--fast" in cmpshim("tune", "--fast", status=2).stderr
    assert "name a program" in cmpshim("run", "--", status=1).stderr
    assert "export" in cmpshim("table").stdout


def test_run_keeps_the_programs_streams_arguments_and_status(cmpshim):
    done = cmpshim(
        "run", "--", "sh", "-c", 'cat; echo "$@" >&2; exit 3', "sh", "--help", "--", "a b", stdin="in", status=3
    )
    assert done.stdout == "in"
    assert "--help -- a b\n" in done.stderr
    assert "cannot run nowhere" in cmpshim("run", "nowhere", status=127).stderr


def test_run_preloads_once_and_keeps_other_preloads(cmpshim):
    show = "sh", "-c", "echo $LD_PRELOAD"
    done = cmpshim("run", BUILD / "cmpshim", "run", *show, LD_PRELOAD=f"libm.so.6 {SHIM}")
    assert done.stdout == f"{SHIM}:libm.so.6\n"


def test_run_sums_up_every_process(without_gpu, tmp_path):
    program = compile_c(tmp_path / "program", "valid_call.c", *stand_in(tmp_path, 13)[1:])
    said = without_gpu("run", "sh", "-c", f"{program}; {program}").stderr
    assert "calls on our kernels: gemm 0 of 6" in said
    said = without_gpu("run", program, CMPSHIM_REPORT="mine-%p.json").stderr
    assert "gemm 0 of 3" in said
    assert [json.loads(report.read_text())["format"] for report in tmp_path.glob("mine-*.json")] == [1]
    assert without_gpu("run", program, CMPSHIM_LOG="off").stderr == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize("handled", [True, False])
def test_run_passes_signals_on_and_dies_as_the_program_did(cmpshim, number, handled):
    action = "lambda *_: sys.exit(42)" if handled else "signal.SIG_DFL"
    program = f"import signal, sys, time; signal.signal({number:d}, {action}); print(flush=True); time.sleep(60)"
    command = [cmpshim.program, "run", sys.executable, "-c", program]
    with subprocess.Popen(command, env=cmpshim.variables, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == (42 if handled else -number)


def test_a_signal_to_the_whole_job_reaches_the_program_once(cmpshim):
    program = """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [15]); print(flush=True)
for _ in range(2): print(signal.sigwaitinfo([15]).si_pid == os.getppid(), signal.sigtimedwait([15], 0.5), flush=True)"""
    command = [cmpshim.program, "run", sys.executable, "-c", program]
    with subprocess.Popen(command, env=cmpshim.variables, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == b"False None\n"
        process.terminate()
        assert process.stdout.readline() == b"True None\n"


def test_a_hang_up_reaches_the_program(cmpshim):
    child, terminal = pty.fork()
    if child == 0:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, it would be ignored
        os.execve(
            cmpshim.program,
            ["cmpshim", "run", "sh", "-c", "echo ready; exec sleep 30"],
            cmpshim.variables | {"CMPSHIM_LOG": "off"},
        )
    os.read(terminal, 100)
    os.close(terminal)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGHUP


def test_run_needs_no_stderr(cmpshim):
    assert (
        subprocess.check_output(["sh", "-c", '"$0" run echo ran 2>/dev/full', cmpshim.program], env=cmpshim.variables)
        == b"ran\n"
    )


def on_a_terminal(command, *arguments, typed=b"", **variables):
    child, terminal = pty.fork()
    if child == 0:
        os.execve(command.program, ["cmpshim", *arguments], command.variables | {"TERM": "xterm"} | variables)
    output = b""
    try:
        while chunk := os.read(terminal, 4096):
            output += chunk
            if typed and b"ready" in output:
                os.write(terminal, typed)
                typed = b""
    except OSError:
        os.waitpid(child, 0)
    return output.decode()


def test_ctrl_c_reaches_the_program_once(cmpshim):
    program = """import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print("ready", flush=True)
print("sent by", signal.sigwaitinfo([2]).si_pid, "and then", signal.sigtimedwait([2], 0.3))"""
    assert "sent by 0 and then None" in on_a_terminal(cmpshim, "run", sys.executable, "-c", program, typed=b"\x03")


def test_colour_and_progress_go_only_to_a_terminal(on_a_50hx):
    assert "\x1b[32m" in on_a_terminal(on_a_50hx, "doctor")
    assert "\x1b[32m" not in on_a_terminal(on_a_50hx, "doctor", NO_COLOR="1")
    assert "░ 1/" in on_a_terminal(on_a_50hx, "tune", "llm")
    for command in (["doctor"], ["tune", "llm"], ["bench"]):
        done = on_a_50hx(*command)
        assert not re.search("[\x1b\r░]", done.stdout + done.stderr)


def test_env_is_for_a_shell_even_from_an_odd_folder(tmp_path):
    odd = Command(tmp_path, copy_of_the_build(tmp_path / 'it\'s 100% "odd"'))
    script = odd("env").stdout + "grep -c libcmpshim.so /proc/self/maps"
    assert int(subprocess.check_output(["sh", "-c", script])) > 0
    assert int(odd("run", "grep", "-c", "libcmpshim.so", "/proc/self/maps").stdout) > 0
    assert """100%% \\"odd\\""\n""" in odd("service", "x").stdout
    assert Command(tmp_path).json("env") == {"LD_PRELOAD": str(SHIM)}
    assert "colon" in Command(tmp_path, copy_of_the_build(tmp_path / "a:b"))("env", status=1).stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("source", ["shipped", "printed", "spoiled"])
def test_systemd_accepts_the_drop_in(tmp_path, source):
    odd = Command(tmp_path, copy_of_the_build(tmp_path / '50% "a\\b"'))
    shipped = (ROOT / "config/comfyui.service.d/cmpshim.conf").read_text()
    text = {"shipped": shipped, "printed": odd("service", "comfyui").stdout, "spoiled": shipped + "Cache=x\n"}[source]
    assert "CacheDirectory=cmpshim\n" in text
    odd.write("comfyui.service.d/cmpshim.conf", text)
    unit = odd.write("comfyui.service", "[Service]\nExecStart=/bin/true\n")
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert done.returncode == 0
    assert ("cmpshim.conf" in done.stderr) == (source == "spoiled")


def test_service_names_the_file_and_refuses_what_is_no_unit(cmpshim):
    assert cmpshim.json("service", "llm@1")["path"] == "/etc/systemd/system/llm@1.service.d/cmpshim.conf"
    assert "not a unit's name" in cmpshim("service", "a\n[Unit]", status=1).stderr


def test_service_warns_if_ollamas_user_cannot_reach_the_install():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        home = Path(name)
        installed = Command(home, copy_of_the_build(home / "install"))
        assert f"other users cannot enter {home}. " in installed("service", "ollama").stderr
        for folder in (home, home / "install"):
            folder.chmod(0o711)
        assert installed("service", "ollama").stderr == ""
