from threading import Event, Semaphore, Thread

from gradblame.widget.jobs import Jobs


def test_cancel_reaches_a_job_that_begins_its_trial_late():
    interrupts, begun, seen = Semaphore(0), Event(), []
    jobs = Jobs(interrupts.release)

    def job():
        with jobs.turn() as cancelled:
            begun.set()
            interrupts.acquire()  # this one came too early to end anything
            seen.append((interrupts.acquire(timeout=60), cancelled.is_set()))

    Thread(target=job, daemon=True).start()
    begun.wait()
    jobs.cancel()
    assert seen == [(True, True)]


def test_cancel_leaves_a_later_job_alone():
    interrupts = []
    jobs = Jobs(lambda: interrupts.append(1))
    jobs.cancel()
    with jobs.turn() as cancelled:
        assert not cancelled.is_set()
    assert interrupts == []
