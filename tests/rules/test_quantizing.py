import pytest
from sweeps import assert_agrees
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("kind", ["FakeQuantize", "FusedMovingAvgObsFakeQuantize"])
def test_a_model_that_is_trained_for_quantization(kind):
    rounding = getattr(pytest.importorskip("torch.ao.quantization"), kind)()
    rounding.disable_observer()
    assert_agrees(nn.Sequential(rounding, nn.MaxPool1d(3)).eval(), "1,2,L", exact=True, upto=6)
