"""Several processes: starting them, and joining them into a group. NCCL on GPUs, else Gloo."""

import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import multiprocessing

from priorseg.engine.interrupts import STOP_SIGNALS
from priorseg.errors import UserError

# The others wait this long for a rank that is scoring a large data set.
_TIMEOUT = timedelta(hours=2)
_SECONDS_TO_SAVE = 60


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Joins the group that torchrun's variables describe, if any, unless it is joined."""
    is_alone = int(os.environ.get("WORLD_SIZE", 1)) < 2 or "LOCAL_RANK" not in os.environ
    if is_alone or dist.is_initialized():
        yield
        return
    rank, size, local_rank = (int(os.environ[x]) for x in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if on_gpus := str(device).startswith("cuda"):
        if device != "cuda" or local_rank >= torch.cuda.device_count():
            raise UserError(
                f"{local_size} processes need a GPU each, and the device cuda. There are "
                f"{torch.cuda.device_count()} GPUs, and the device is {device}."
            )
        torch.cuda.set_device(local_rank)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // local_size, 1))
    address = os.environ.get("PRIORSEG_DIST_URL")
    dist.init_process_group("nccl" if on_gpus else "gloo", address, _TIMEOUT, size, rank)
    comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(local_size)[0]
    try:
        yield
    finally:
        dist.destroy_process_group()
        comm._get_global_gloo_group.cache_clear()


def launch(
    work: Callable[[], None], processes: int, machines: int, machine_rank: int, address: str
) -> None:
    """As Detectron2's `launch`, but also on a CPU; and a signal lets the processes save first.

    `work` enters `process_group`.
    """
    if processes * machines <= 1:
        return work()
    if address == "auto":
        if machines > 1:
            raise UserError("Several machines need --dist-url tcp://HOST:PORT.")
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    arguments = (work, processes, machines, machine_rank, address)
    started = multiprocessing.start_processes(_start, arguments, processes, join=False)
    assert started is not None

    def pass_on(number: int, _frame: object) -> None:
        for process in started.pids():
            with suppress(ProcessLookupError):
                os.kill(process, number)

    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    try:
        while not started.join(grace_period=_SECONDS_TO_SAVE):
            pass
    except multiprocessing.ProcessExitedException as error:
        if error.exit_code < 0:
            raise UserError(
                f"A process was killed by {error.signal_name}, perhaps for lack of memory. "
                "Add --resume to go on from the last checkpoint."
            ) from error
        raise SystemExit(error.exit_code) from error


def _start(
    local_rank: int,
    work: Callable[[], None],
    processes: int,
    machines: int,
    machine_rank: int,
    address: str,
) -> None:
    os.environ.update(
        RANK=str(machine_rank * processes + local_rank),
        WORLD_SIZE=str(machines * processes),
        LOCAL_RANK=str(local_rank),
        LOCAL_WORLD_SIZE=str(processes),
        PRIORSEG_DIST_URL=address,
    )
    work()
