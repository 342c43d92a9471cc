"""The command on a machine with one GPU, which runs the kernels on the emulator."""

from tests.cluster.processes import (
    report_of,
    running,
    shards_in,
    wait_until,
    watched,
    with_emulated_gpus,
)
from tests.support.stores import contents


def test_a_killed_job_resumes_to_the_cpus_store_with_no_cluster(case, target):
    command, env = case.command(target, "--device=cuda", "--json"), with_emulated_gpus("4")
    with running(command, env=env) as job:
        wait_until(lambda: shards_in(target))
        job.kill()
    assert shards_in(target) < case.shards

    done, _, addresses = watched([*command, "--workers=1"], env=env)
    report = report_of(done)
    assert (report["status"], report["backends"]) == ("resumed", ["cuda (emulated 4)"])
    assert not addresses
    assert contents(target) == contents(case.serial)
