from collections import Counter, namedtuple

from hypothesis import given
from hypothesis import strategies as st

from porecall_server.scheduler import Job, Scheduler

Model = namedtuple("Model", "name batch_samples")
HAC, FAST = Model("hac", 10_000), Model("fast", 10_000)


def whole_batch(model, live):
    return model.batch_samples


def add(scheduler, client, count, samples=1000, model=HAC, live=False, at_s=0.0):
    scheduler.extend([Job(client, n, model, samples, at_s) for n in range(count)], model, live)


def shares(scheduler, batches):
    served = Counter()
    for _ in range(batches):
        for job in scheduler.next_batch(9.0, 1)[1]:
            served[job.client] += job.samples
    return served


def test_clients_get_equal_samples_whatever_their_backlog_lengths_or_model():
    scheduler = Scheduler(0.01, whole_batch)
    add(scheduler, "greedy", 5000, 5000)
    add(scheduler, "short", 2000, 300)
    add(scheduler, "other model", 500, model=FAST)
    served = shares(scheduler, 100)
    assert len(served) == 3
    assert max(served.values()) - min(served.values()) <= HAC.batch_samples


def test_a_newcomer_neither_waits_for_a_backlog_nor_takes_over():
    scheduler = Scheduler(0.01, whole_batch)
    add(scheduler, "first", 1000)
    shares(scheduler, 50)
    add(scheduler, "second", 1000)
    assert shares(scheduler, 10) == {"first": 45_000, "second": 55_000}


def test_a_part_filled_batch_waits_briefly_and_is_shared_by_idle_workers():
    scheduler = Scheduler(0.01, whole_batch)
    add(scheduler, "a", 6, at_s=5.0)
    assert scheduler.next_batch(5.005, 2) is None
    assert scheduler.next_due_s() == 5.01
    assert [len(scheduler.next_batch(5.01, idle)[1]) for idle in (2, 1)] == [3, 3]
    assert scheduler.next_due_s() is None


def test_live_work_goes_first_and_at_once():
    scheduler = Scheduler(0.01, whole_batch)
    add(scheduler, "bulk", 100)
    add(scheduler, "live", 2, live=True, at_s=1.0)
    assert [job.client for job in scheduler.next_batch(1.0, 1)[1]] == ["live", "live"]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.integers(1, 9),
            st.integers(200, 15_000),
            st.sampled_from([HAC, FAST]),
        )
    ),
    st.integers(1, 4),
)
def test_each_job_of_a_remaining_client_is_batched_once_within_the_cap(work, idle):
    scheduler, batched = Scheduler(0.01, whole_batch), Counter()
    for entry in work:
        add(scheduler, *entry)
    scheduler.remove(0)
    while batch := scheduler.next_batch(9.0, idle):
        model, jobs = batch
        assert {job.item for job in jobs} == {model}
        assert len(jobs) == 1 or sum(job.samples for job in jobs) <= model.batch_samples
        batched.update((job.client, job.number, job.samples, model) for job in jobs)
    assert batched == Counter((c, i, s, m) for c, n, s, m in work if c for i in range(n))
    assert scheduler.queued_samples() == 0
