"""Small labelled data for the tests."""

import numpy as np


def tasks(seed=0, n=120, d=4, n_tasks=2, n_classes=3, separation=1.5):
    """X, y and task: overlapping classes that each task sees a little differently."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(n)
    y, task = order % n_classes, order // n_classes % n_tasks
    centres = separation * generator.standard_normal((n_classes, d))
    stretch = generator.uniform(0.6, 1.6, (n_tasks, d))
    return centres[y] + generator.standard_normal((n, d)) * stretch[task], y, task


def one_telling_column(seed, n, column, d=6, noise=3.0):
    """X and y, where one column holds the class and the others hold louder noise."""
    generator = np.random.default_rng(seed)
    X, y = noise * generator.standard_normal((n, d)), np.arange(n) % 2
    X[:, column] = 2 * y + 0.3 * generator.standard_normal(n)
    return X, y


def opposite_tasks(n=120):
    """Two tasks on alike rows, with opposite labels. Ignoring the task gives chance level."""
    X, y = one_telling_column(0, n, 0, d=3, noise=0.3)
    task = np.arange(n) // 2 % 2
    return X, y ^ task, task


def repeated_measures(seed, n_people, repeats, d=8, noise=0.15):
    """X, y and each row's person, in random order. The first column tells two classes partly apart."""
    generator, classes = np.random.default_rng(seed), np.arange(n_people) % 2
    people = generator.standard_normal((n_people, d))
    people[:, 0] += 2 * classes
    who = generator.permutation(np.repeat(np.arange(n_people), repeats))
    return people[who] + noise * generator.standard_normal((len(who), d)), classes[who], who
