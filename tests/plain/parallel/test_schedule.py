from ftrain.parallel.schedule import COMPUTE, LINK, Task, schedule


def starts(*jobs):
    return {slot.job.label: slot.start for slot in schedule(jobs)}


def test_a_job_waits_for_its_device_and_for_what_it_needs():
    assert starts(
        Task(0, COMPUTE, "second", 1, needs=["x", "from the host"], gives=["y"]),
        Task(0, COMPUTE, "third", 7),
        Task(1, COMPUTE, "first", 5, gives=["x"]),
        Task(1, COMPUTE, "fourth", 1, needs=["y"]),
        Task(2, COMPUTE, "long", 9),
        Task(2, COMPUTE, "late", 1, needs=["x"]),
    ) == {"first": 0, "second": 5, "third": 6, "fourth": 6, "long": 0, "late": 9}


def test_the_link_serves_whoever_comes_first():
    assert starts(
        Task(0, COMPUTE, "slow", 3),
        Task(0, LINK, "later", 1),
        Task(1, COMPUTE, "quick", 1),
        Task(1, LINK, "sooner", 4),
    ) == {"slow": 0, "quick": 0, "sooner": 1, "later": 5}
