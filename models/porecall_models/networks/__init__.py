"""The networks. A basecaller maps [batch, 1, samples] of signal to [steps, batch, any] scores."""

from porecall_models.config import LstmCrfConfig, NanoReviserConfig, NetworkConfig, OnePassConfig
from porecall_models.networks.causalcall import Causalcall
from porecall_models.networks.lstm_crf import LstmCrf
from porecall_models.networks.nanoreviser import NanoReviser
from porecall_models.networks.one_pass import OnePass

Network = LstmCrf | Causalcall | OnePass | NanoReviser


def build_network(config: NetworkConfig) -> Network:
    if isinstance(config, OnePassConfig):
        return OnePass(config)
    if isinstance(config, NanoReviserConfig):
        return NanoReviser(config)
    return LstmCrf(config) if isinstance(config, LstmCrfConfig) else Causalcall(config)
