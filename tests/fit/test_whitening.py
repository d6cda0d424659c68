"""The banded factor against the Kalman filter's own recursion."""

import numpy as np

from reqward.fit.whitening import Covariances, Whitener


def test_the_innovations_and_the_sensor_errors_are_the_kalman_filter_s():
    rng = np.random.default_rng(0)
    A, readings = rng.normal(size=(6, 2, 2)), rng.normal(size=(7, 2))
    Q, R = np.array([[0.5, 0.2], [0.2, 0.3]]), np.diag([0.4, 0.1])
    state, P, innovations, errors = readings[0], R, [], []
    for k in range(6):
        errors.append(readings[k] - state)
        state, P = A[k] @ state, A[k] @ P @ A[k].T + Q
        innovations.append(readings[k + 1] - state)
        gain = P @ np.linalg.inv(P + R)
        state, P = state + gain @ innovations[-1], P - gain @ P

    whitener = Whitener(Covariances(Q, np.diag(R)), A, np.ones(5, bool))
    residuals = readings[1:] - np.einsum("kij,kj->ki", A, readings[:-1])
    np.testing.assert_allclose(whitener.innovations(residuals), innovations)
    np.testing.assert_allclose(whitener.sensor_errors(whitener.whiten(residuals)), errors)
