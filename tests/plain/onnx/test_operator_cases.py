import pytest

from tests.helpers import operator_cases


@pytest.mark.parametrize(
    "operator", ["AveragePool", "BatchNormalization", "Conv", "Elu", "Gemm", "MaxPool"]
)
def test_the_onnx_packages_cases_are_right_or_refused(operator, tmp_path):
    assert operator in operator_cases.named_operators()
    cases = operator_cases.cases([operator])
    verdicts = {case.name: operator_cases.verdict(case, tmp_path) for case in cases}
    assert not {name: v for name, v in verdicts.items() if v[0] not in operator_cases.PASSED}
    assert ("right", "") in verdicts.values()
