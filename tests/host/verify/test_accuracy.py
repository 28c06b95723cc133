import numpy as np
import pytest

from mlc.testing import relative_error
from mlc.verify.accuracy import errors_without_outliers


@pytest.mark.parametrize("outlier", [-9999, 1e20, -3.4e38])
def test_an_outlier_hides_no_mistake(outlier):
    expected, found = np.float32([outlier, 2, -1, 0]), np.float32([outlier, 2, -0.5, 0])
    assert relative_error(found, expected) == pytest.approx(0.5 / abs(outlier))
    assert errors_without_outliers(found, expected) == (0.5, 0.25)


def test_noise_around_zero_is_no_mistake():
    expected, found = np.float32([1e5, 1e-8, 0]), np.float32([1e5, -1e-8, 1e-7])
    assert errors_without_outliers(found, expected)[1] < 1e-6
