from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_UNSPECIFIED: _ClassVar[Priority]
    PRIORITY_LIVE: _ClassVar[Priority]
PRIORITY_UNSPECIFIED: Priority
PRIORITY_LIVE: Priority

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "limits", "device", "version")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    limits: Limits
    device: str
    version: str
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., device: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "fingerprint", "card_json", "is_default", "fault")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    CARD_JSON_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    name: str
    fingerprint: str
    card_json: str
    is_default: bool
    fault: str
    def __init__(self, name: _Optional[str] = ..., fingerprint: _Optional[str] = ..., card_json: _Optional[str] = ..., is_default: bool = ..., fault: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("request_bytes", "request_segments", "segment_samples", "window_samples")
    REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    WINDOW_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    request_bytes: int
    request_segments: int
    segment_samples: int
    window_samples: int
    def __init__(self, request_bytes: _Optional[int] = ..., request_segments: _Optional[int] = ..., segment_samples: _Optional[int] = ..., window_samples: _Optional[int] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("model", "fingerprint", "priority")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    model: str
    fingerprint: str
    priority: Priority
    def __init__(self, model: _Optional[str] = ..., fingerprint: _Optional[str] = ..., priority: _Optional[_Union[Priority, str]] = ...) -> None: ...

class BasecallRequest(_message.Message):
    __slots__ = ("route", "segments")
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    route: Route
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    def __init__(self, route: _Optional[_Union[Route, _Mapping]] = ..., segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("id", "signal", "shift", "scale")
    ID_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    id: int
    signal: bytes
    shift: float
    scale: float
    def __init__(self, id: _Optional[int] = ..., signal: _Optional[bytes] = ..., shift: _Optional[float] = ..., scale: _Optional[float] = ...) -> None: ...

class ReviseRequest(_message.Message):
    __slots__ = ("route", "stretches")
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    STRETCHES_FIELD_NUMBER: _ClassVar[int]
    route: Route
    stretches: _containers.RepeatedCompositeFieldContainer[Stretch]
    def __init__(self, route: _Optional[_Union[Route, _Mapping]] = ..., stretches: _Optional[_Iterable[_Union[Stretch, _Mapping]]] = ...) -> None: ...

class Stretch(_message.Message):
    __slots__ = ("segment", "call", "second_opinion")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    SECOND_OPINION_FIELD_NUMBER: _ClassVar[int]
    segment: Segment
    call: Draft
    second_opinion: Draft
    def __init__(self, segment: _Optional[_Union[Segment, _Mapping]] = ..., call: _Optional[_Union[Draft, _Mapping]] = ..., second_opinion: _Optional[_Union[Draft, _Mapping]] = ...) -> None: ...

class Draft(_message.Message):
    __slots__ = ("bases", "qualities", "starts", "sites")
    BASES_FIELD_NUMBER: _ClassVar[int]
    QUALITIES_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    bases: bytes
    qualities: bytes
    starts: bytes
    sites: bytes
    def __init__(self, bases: _Optional[bytes] = ..., qualities: _Optional[bytes] = ..., starts: _Optional[bytes] = ..., sites: _Optional[bytes] = ...) -> None: ...

class ModificationsRequest(_message.Message):
    __slots__ = ("route", "excerpts")
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    EXCERPTS_FIELD_NUMBER: _ClassVar[int]
    route: Route
    excerpts: _containers.RepeatedCompositeFieldContainer[Excerpt]
    def __init__(self, route: _Optional[_Union[Route, _Mapping]] = ..., excerpts: _Optional[_Iterable[_Union[Excerpt, _Mapping]]] = ...) -> None: ...

class Excerpt(_message.Message):
    __slots__ = ("segment", "bases", "starts", "sites", "gauge_bases", "gauge_signal")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    BASES_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    GAUGE_BASES_FIELD_NUMBER: _ClassVar[int]
    GAUGE_SIGNAL_FIELD_NUMBER: _ClassVar[int]
    segment: Segment
    bases: bytes
    starts: bytes
    sites: bytes
    gauge_bases: bytes
    gauge_signal: bytes
    def __init__(self, segment: _Optional[_Union[Segment, _Mapping]] = ..., bases: _Optional[bytes] = ..., starts: _Optional[bytes] = ..., sites: _Optional[bytes] = ..., gauge_bases: _Optional[bytes] = ..., gauge_signal: _Optional[bytes] = ...) -> None: ...

class ModificationsResponse(_message.Message):
    __slots__ = ("replies",)
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[ModificationsReply]
    def __init__(self, replies: _Optional[_Iterable[_Union[ModificationsReply, _Mapping]]] = ...) -> None: ...

class ModificationsReply(_message.Message):
    __slots__ = ("id", "probabilities", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: int
    probabilities: bytes
    error: Error
    def __init__(self, id: _Optional[int] = ..., probabilities: _Optional[bytes] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class BasecallResponse(_message.Message):
    __slots__ = ("replies",)
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[BasecallReply]
    def __init__(self, replies: _Optional[_Iterable[_Union[BasecallReply, _Mapping]]] = ...) -> None: ...

class BasecallReply(_message.Message):
    __slots__ = ("id", "call", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: int
    call: Call
    error: Error
    def __init__(self, id: _Optional[int] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("bases", "qualities", "moves")
    BASES_FIELD_NUMBER: _ClassVar[int]
    QUALITIES_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    bases: bytes
    qualities: bytes
    moves: bytes
    def __init__(self, bases: _Optional[bytes] = ..., qualities: _Optional[bytes] = ..., moves: _Optional[bytes] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "retryable")
    class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CODE_UNSPECIFIED: _ClassVar[Error.Code]
        CODE_INVALID: _ClassVar[Error.Code]
        CODE_MODEL: _ClassVar[Error.Code]
        CODE_OVERLOADED: _ClassVar[Error.Code]
        CODE_MISFIT: _ClassVar[Error.Code]
    CODE_UNSPECIFIED: Error.Code
    CODE_INVALID: Error.Code
    CODE_MODEL: Error.Code
    CODE_OVERLOADED: Error.Code
    CODE_MISFIT: Error.Code
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRYABLE_FIELD_NUMBER: _ClassVar[int]
    code: Error.Code
    message: str
    retryable: bool
    def __init__(self, code: _Optional[_Union[Error.Code, str]] = ..., message: _Optional[str] = ..., retryable: bool = ...) -> None: ...
