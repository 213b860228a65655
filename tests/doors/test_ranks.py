"""Under a launcher each rank writes a report of its own."""

import signal
import sys

from support.command import ENDLESS, TIMEOUT, places, python, started, write

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
A_FAULT_EACH = """\
import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)))
hidden = net(torch.randn(4, 3)).exp()
if distributed.get_rank() == 0:
    hidden += 1
else:
    hidden *= 2
try:
    hidden.sum().backward()
finally:
    distributed.barrier()
"""


def test_two_gloo_ranks(tmp_path):
    write(tmp_path, {"a.py": A_FAULT_EACH})
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    ours = ["-m", "gradblame", "run", "--json", "r.json", "a.py"]
    ran = python(tmp_path, *launcher, "--nproc-per-node", "2", *ours, GLOO_SOCKET_IFNAME=LOOPBACK)
    assert not (tmp_path / "r.json").exists()
    for rank, line in ((0, "a.py:8"), (1, "a.py:10")):
        assert f"[rank {rank}]\noverwritten: " in ran.err
        assert places(tmp_path / f"r.rank{rank}.json") == [("overwritten", line, "a.py:6")]


def test_a_rank_that_its_launcher_ends_still_reports(tmp_path):
    write(tmp_path, {"a.py": ENDLESS})
    with started(tmp_path, "run", "--json", "r.json", "a.py", RANK="3", WORLD_SIZE="4") as process:
        assert b"training\n" in process.stdout
        process.send_signal(signal.SIGTERM)
        assert process.wait(TIMEOUT) == 1
    assert places(tmp_path / "r.rank3.json") == [("silent-overwrite", "a.py:5", "a.py:4")]
