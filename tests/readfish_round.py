"""One round of readfish's main loop, by readfish's own code. Run it with readfish's Python.

It takes a TOML file and a JSON file of chunks, and prints each result and the action on it.
"""

import json
import sys
from pathlib import Path

import numpy as np
from minknow_api import data_pb2, protocol_pb2
from readfish._config import Conf, make_decision
from readfish.read_until.base import CALIBRATION

conf, given = Conf.from_file(sys.argv[1], 512), json.loads(Path(sys.argv[2]).read_text())
run = protocol_pb2.ProtocolRunInfo(flow_cell={"product_code": "FLO-MIN106"})
caller = conf.caller_settings.load_object("Caller", run_information=run, sample_rate=4000)
aligner = conf.mapper_settings.load_object("Aligner")
calibrations = {one["channel"]: CALIBRATION(one["scale"], one["offset"]) for one in given}


def chunks(dtype):
    for one in given:
        signal = np.array(one["signal"])
        signal = signal if dtype == "<i2" else (signal + one["offset"]) * one["scale"]
        data = signal.astype(dtype).tobytes()
        yield one["channel"], data_pb2.GetLiveReadsResponse.ReadData(id=one["id"], raw_data=data)


rounds = {"empty": list(caller.basecall([], np.dtype("<i2"), calibrations))}
for dtype in "<i2", "<f4":
    rounds[dtype] = []
    calls = caller.basecall(list(chunks(dtype)), np.dtype(dtype), calibrations)
    for result in aligner.map_reads(calls):
        _, condition = conf.get_conditions(result.channel, result.barcode)
        action = condition.get_action(make_decision(conf, result))
        rounds[dtype].append(
            (result.channel, result.read_id, result.seq, result.barcode, action.name)
        )
description = caller.describe()
caller.disconnect()
print(json.dumps({"python": sys.version_info[:2], "description": description} | rounds))
