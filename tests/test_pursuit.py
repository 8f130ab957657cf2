"""The exact solvers, against their optimality conditions and scikit-learn."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp

from keras_sparse._algebra import unit
from keras_sparse._pursuit import Dictionary

problems = given(
    st.integers(0, 2**16),
    st.integers(2, 40),
    st.integers(1, 50),
    st.booleans(),
    st.booleans(),
)


def problem(seed, features, units, masked):
    random = np.random.default_rng(seed)
    # A shared part makes the atoms alike, so that the lasso has to drop some again.
    atoms = unit(random.normal(size=(units, features)) + random.normal(size=features))
    x = random.normal(size=(9, features))
    x[0], atoms[-1] = 0, atoms[0]
    known = random.random(x.shape) < (0.7 if masked else 2)
    return atoms, x, known, np.where(known, x, np.nan), known if masked else None


@settings(max_examples=200)
@problems
def test_lasso_codes_are_optimal(seed, features, units, signed, masked):
    atoms, x, known, seen, mask = problem(seed, features, units, masked)
    z = Dictionary(atoms, signed).lasso(seen, 0.1, mask).toarray()
    slopes = (known * (x - z @ atoms)) @ atoms.T
    assert (abs(slopes) if signed else slopes).max() < 0.102
    np.testing.assert_allclose(slopes[z != 0], 0.1 * np.sign(z[z != 0]), atol=2e-3)
    assert signed or z.min() >= 0


@settings(max_examples=200)
@problems
def test_pursuit_is_least_squares_on_its_atoms(seed, features, units, signed, masked):
    atoms, x, known, seen, mask = problem(seed, features, units, masked)
    z = Dictionary(atoms, signed).pursuit(seen, 5, known=mask).toarray()
    slopes = (known * (x - z @ atoms)) @ atoms.T
    np.testing.assert_allclose(slopes[z != 0], 0, atol=2e-3)
    assert np.count_nonzero(z, axis=1).max() <= 5
    assert z.any() if signed else z.min() >= 0


@given(st.integers(0, 2**16))
def test_pursuit_gives_the_codes_of_scikit_learn(seed):
    atoms, x, known, seen, _ = problem(seed, 30, 50, True)
    atoms, x, known, seen = atoms[:-1], x[1:], known[1:], seen[1:]
    for ours, theirs in [((7,), {"n_nonzero_coefs": 7}), ((None, 2.0), {"tol": 2.0})]:
        expected = orthogonal_mp(atoms.T, x.T, **theirs).T
        np.testing.assert_allclose(
            Dictionary(atoms).pursuit(x, *ours).toarray(), expected, atol=1e-3
        )
    cut = atoms[:, known[0]]
    expected = orthogonal_mp(
        unit(cut).T, x[0, known[0]], n_nonzero_coefs=4
    ) / np.linalg.norm(cut, axis=1)
    np.testing.assert_allclose(
        Dictionary(atoms).pursuit(seen, 4, known=known).toarray()[0],
        expected,
        atol=1e-3,
    )
