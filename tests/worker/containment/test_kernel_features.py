from kuntur.worker.containment.kernel_features import total_memory_limit

GIB = 2**30


def test_jobs_together_get_what_is_offered_but_never_all_of_the_host():
    assert total_memory_limit(4 * GIB, 16 * GIB) == 4 * GIB
    assert total_memory_limit(16 * GIB, 16 * GIB) == 15.5 * GIB
    assert total_memory_limit(64 * GIB, GIB) == 0.875 * GIB
