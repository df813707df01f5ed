"""Uses a registry and Kafka through `confluent-kafka`: `serialisers.py COMMAND ARGUMENTS`."""

import importlib
import json
import sys
from datetime import UTC, datetime
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

AT = datetime(2024, 1, 31, 13, 5, 0, 123456, UTC)


def client(url: str) -> SchemaRegistryClient:
    return SchemaRegistryClient({"url": url})


def record(name: str, /, **fields: object) -> dict[str, object]:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "plant", "fields": listed}


def with_site(url: str, kind: str, name: str, site: object, visit: object) -> Schema:
    """Registers `site`, and returns `visit` with a reference to it."""
    client(url).register_schema(f"site-{kind}", Schema(json.dumps(site), kind))
    return Schema(json.dumps(visit), kind, [SchemaReference(name, f"site-{kind}", 1)])


def compile_protobuf():
    from grpc_tools import protoc

    arguments = ["-I.", f"-I{files('grpc_tools') / '_proto'}", "--python_out=."]
    arguments += ["--include_imports", "--descriptor_set_out=visit.binpb"]
    assert protoc.main(["protoc", *arguments, "site.proto", "visit.proto"]) == 0
    sys.path.append(".")
    return importlib.import_module("visit_pb2")


def avro_format(url: str):
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

    at = {"type": "long", "logicalType": "timestamp-micros"}
    fee = {"type": "bytes", "logicalType": "decimal", "precision": 25, "scale": 2}
    visit = record("Visit", id="long", site="plant.Site", at=at, badge="bytes", fee=fee)
    schema = with_site(url, "AVRO", "plant.Site", record("Site", name="string"), visit)
    value = {"id": 7, "site": {"name": "north"}, "at": AT, "badge": b"\x00\xff"}
    value["fee"] = Decimal("12345678901234567890.10")
    reader = AvroDeserializer(client(url))
    return [
        ({"id": 7}, AvroSerializer(client(url), json.dumps(record("VisitKey", id="long"))), reader),
        (value, AvroSerializer(client(url), schema), reader),
    ]


def protobuf_format(url: str):
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer

    module = compile_protobuf()
    value = module.Log.Visit(id=7, site={"name": "north"}, at=AT, badge=b"\x00\xff", tags=["a"])
    return [
        (
            message,
            ProtobufSerializer(type(message), client(url)),
            ProtobufDeserializer(type(message), schema_registry_client=client(url)),
        )
        for message in [module.VisitKey(id=7), value]
    ]


def json_format(url: str):
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer

    def shape(title: str, **properties: object) -> dict[str, object]:
        required = list(properties)
        return {"title": title, "type": "object", "properties": properties, "required": required}

    at = {"type": "string", "format": "date-time"}
    visit = shape("Visit", id={"type": "integer"}, site={"$ref": "site.json"}, at=at)
    schema = with_site(url, "JSON", "site.json", shape("Site", name={"type": "string"}), visit)
    key = json.dumps(shape("VisitKey", id={"type": "integer"}))
    value = {"id": 7, "site": {"name": "north"}, "at": "2024-01-31T13:05:00.123456Z"}
    reader = JSONDeserializer(None, schema_registry_client=client(url))
    return [
        ({"id": 7}, JSONSerializer(key, client(url)), reader),
        (value, JSONSerializer(schema, client(url)), reader),
    ]


def contexts(topic: str) -> list[SerializationContext]:
    return [SerializationContext(topic, part) for part in [MessageField.KEY, MessageField.VALUE]]


def first_record(brokers: str, topic: str) -> list[bytes]:
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    message = consumer.poll(300)
    return [message.key(), message.value()]


def produce(name: str, url: str, brokers: str, topic: str) -> None:
    """Sends one visit, with its key."""
    parts = zip(globals()[f"{name}_format"](url), contexts(topic), strict=True)
    key, value = [write(it, context) for (it, write, _), context in parts]
    producer = Producer({"bootstrap.servers": brokers})
    producer.produce(topic, value, key)
    assert producer.flush(300) == 0


def has_visit(name: str, url: str, brokers: str, topic: str) -> None:
    """Fails unless the topic starts with what `produce` sends."""
    parts = globals()[f"{name}_format"](url), contexts(topic), first_record(brokers, topic)
    for (expected, _, read), context, data in zip(*parts, strict=True):
        assert read(data, context) == expected, read(data, context)


def show(name: str, url: str, brokers: str, topic: str) -> None:
    """Prints the topic's first key and value, in whichever schemas they have."""
    read = globals()[f"{name}_format"](url)[0][2]
    parts = zip(first_record(brokers, topic), contexts(topic), strict=True)
    print(json.dumps([read(*it) for it in parts], default=str))


def show_delimited(path: str) -> None:
    """Prints the ids of the visits in a file of Protobuf messages."""
    from google.protobuf.proto import parse_length_prefixed

    visit = compile_protobuf().Log.Visit
    with Path(path).open("rb") as file:
        print([it.id for it in iter(lambda: parse_length_prefixed(visit, file), None)])


def check_registry(url: str) -> None:
    """Fails unless the registry answers as this client expects."""

    def refusal(call, *arguments: object) -> tuple[int, int]:
        try:
            call(*arguments)
        except SchemaRegistryError as error:
            return error.http_status_code, error.error_code
        raise AssertionError(f"{call} was not refused")

    subject, first = "a/b c", Schema(json.dumps(record("R", a="int")), "AVRO")
    assert refusal(client(url).get_latest_version, subject) == (404, 40401)
    number = client(url).register_schema(subject, first)
    assert client(url).register_schema("other", first) == number
    assert json.loads(client(url).get_schema(number).schema_str) == json.loads(first.schema_str)
    assert client(url).lookup_schema(subject, first).version == 1
    second = Schema(json.dumps(record("R", a="int", b="int")), "AVRO")
    assert refusal(client(url).lookup_schema, subject, second) == (404, 40403)
    assert refusal(client(url).register_schema, subject, second) == (409, 409)
    third = Schema(json.dumps(record("R")), "AVRO", [SchemaReference("plant.R", "other", 1)])
    newest = client(url).register_schema(subject, third)
    latest = client(url).get_latest_version(subject)
    assert (latest.schema_id, latest.version) == (newest, 2)
    assert latest.schema.references == third.references
    assert client(url).get_version(subject, 1).schema_id == number
    assert refusal(client(url).get_version, subject, 3) == (404, 40402)
    assert refusal(client(url).get_schema, 99) == (404, 40403)
    stranger = url.replace("://", "://x")
    assert refusal(client(stranger).get_schema, number) == (401, 401)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
