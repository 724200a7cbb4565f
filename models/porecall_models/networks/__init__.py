"""The networks. Each maps [batch, 1, samples] of signal to [steps, batch, any] scores."""

from porecall_models.config import LstmCrfConfig, NetworkConfig
from porecall_models.networks.causalcall import Causalcall
from porecall_models.networks.lstm_crf import LstmCrf

Network = LstmCrf | Causalcall


def build_network(config: NetworkConfig) -> Network:
    return LstmCrf(config) if isinstance(config, LstmCrfConfig) else Causalcall(config)
