import sys

import pytest

from child import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")


def test_200_fits_do_not_grow_the_process():
    # One leaked index or batch of these rows for each fit would add up to 4 MB.
    grown = output_of("""
        import gc, mtlmnn, samples
        from child import kilobytes

        X, y, task = samples.tasks(n=300, d=16)
        sizes = []
        for fit in range(220):
            model = mtlmnn.MultiTaskLMNNClassifier(tol=1, decision=("vote", "energy")[fit % 2])
            model.fit(X, y, task=task).predict(X[:20], task=0)
            if fit in (19, 219):
                gc.collect()
                sizes.append(kilobytes("VmRSS"))
        print(sizes[1] - sizes[0])
    """)
    assert int(grown) < 2000


def test_a_fit_that_runs_out_of_memory_raises_and_leaves_the_model_usable():
    printed = output_of("""
        import resource, mtlmnn, samples
        from child import kilobytes

        small, large = samples.tasks(d=40)[:2], samples.tasks(n=100_000, d=40)[:2]
        model = mtlmnn.MultiTaskLMNNClassifier(n_jobs=1).fit(*small)
        before, limits = model.predict(small[0]), resource.getrlimit(resource.RLIMIT_AS)
        model.set_params(max_anchors=50)
        for megabytes in (2, 8, 16):
            allowed = 1024 * kilobytes("VmSize") + megabytes * 10**6
            resource.setrlimit(resource.RLIMIT_AS, (allowed, limits[1]))
            try:
                model.fit(*large)
            except MemoryError:
                print((model.predict(small[0]) == before).all())
            resource.setrlimit(resource.RLIMIT_AS, limits)
    """)
    assert printed.split() == ["True"] * 3
