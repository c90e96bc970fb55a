"""The calls that are about no one session."""

from collections.abc import Mapping, Sequence
from typing import IO, Literal, Unpack

from ._files import LocalPath, saving_whole
from ._governance import ServerGovernance
from ._handle import command_fields, selectors, with_egress
from ._plans import Plan, Request, call, every, given, one, segment, streaming
from ._session import snapshot_id
from .models import BuildEvent, Drained, ExecResult, FleetNode, Image, Recording, Secret, Server, SessionInfo, Snapshot
from .options import Command, Creating, RunningOnce, SnapshotCopying


def _snapshot_path(snapshot: Snapshot | str) -> str:
    return f"/snapshots/{segment(snapshot_id(snapshot))}"


def creating(image: str | None, options: Creating) -> Plan[SessionInfo]:
    return one(SessionInfo, Request("POST", "/sessions", given(image=image) | with_egress(options)))


def forking(request: Request) -> Plan[list[SessionInfo]]:
    answer = yield request
    return [SessionInfo.model_validate(session) for session in answer["sessions"]]


def forking_snapshot(snapshot: Snapshot | str, count: int, options: SnapshotCopying) -> Plan[list[SessionInfo]]:
    return forking(Request("POST", f"{_snapshot_path(snapshot)}/fork", {"count": count} | with_egress(options)))


class ServerCalls(ServerGovernance):
    @call
    def server(self) -> Plan[Server]:
        return one(Server, Request("GET", "/server"))

    @call
    def sessions(self, labels: Mapping[str, str | None] | None = None) -> Plan[list[SessionInfo]]:
        """Lists the sessions that have all the labels. None stands for any value."""
        return every(SessionInfo, "sessions", "/sessions", label=selectors(labels))

    @call
    def delete_sessions(self, labels: Mapping[str, str | None]) -> Plan[list[str]]:
        """Deletes the sessions that have all the labels, and gives their ids."""
        answer = yield Request("DELETE", "/sessions", query={"label": selectors(labels)})
        return list(answer["deleted"])

    @call
    def exec(self, command: Command, **options: Unpack[RunningOnce]) -> Plan[ExecResult]:
        """Runs a command in a fresh session that is then removed."""
        return one(ExecResult, Request("POST", "/exec", command_fields(command) | with_egress(options)))

    @call
    def snapshots(self, session: str | None = None) -> Plan[list[Snapshot]]:
        return every(Snapshot, "snapshots", "/snapshots", session=session)

    @call
    def get_snapshot(self, snapshot: Snapshot | str) -> Plan[Snapshot]:
        return one(Snapshot, Request("GET", _snapshot_path(snapshot)))

    @call
    def delete_snapshot(self, snapshot: Snapshot | str) -> Plan[None]:
        yield Request("DELETE", _snapshot_path(snapshot))

    @call
    def images(self) -> Plan[list[Image]]:
        return every(Image, "images", "/images")

    @streaming
    def build_image(
        self, name: str | None = None, *, recipe: str | None = None, cpus: int | None = None, memory_mb: int | None = None
    ) -> tuple[type[BuildEvent], Request]:
        """Builds an image and its template while the stream is read. The last event has the image."""
        return BuildEvent, Request("POST", "/images", given(name=name, recipe=recipe, cpus=cpus, memory_mb=memory_mb))

    @streaming
    def import_image(
        self,
        name: str,
        archive: IO[bytes],
        *,
        cpus: int | None = None,
        memory_mb: int | None = None,
        firmware: str | None = None,
        virtio: bool | None = None,
        width: int | None = None,
        height: int | None = None,
        ready_port: int | None = None,
        clock_url: str | None = None,
        clock_body: str | None = None,
    ) -> tuple[type[BuildEvent], Request]:
        """Imports an image from an open file, as `build_image` builds one.

        The file is what `docker save` or `export_image` wrote, an OCI layout as a tar archive, or a disk. The options
        from `firmware` on are for a disk.
        """
        query = given(cpus=cpus, memory_mb=memory_mb, firmware=firmware, virtio=virtio, width=width, height=height)
        query |= given(ready_port=ready_port, clock_url=clock_url, clock_body=clock_body)
        return BuildEvent, Request("PUT", f"/images/{segment(name)}", query=query, content=archive)

    @call
    def export_image(self, name: str, local: LocalPath) -> Plan[None]:
        """Saves an image in the format of `docker save`."""
        with saving_whole(local) as file:
            yield Request("GET", f"/images/{segment(name)}/archive", sink=file)

    @call
    def delete_image(self, name: str) -> Plan[None]:
        yield Request("DELETE", f"/images/{segment(name)}")

    @call
    def secrets(self) -> Plan[list[Secret]]:
        return every(Secret, "secrets", "/secrets")

    @call
    def set_secret(
        self,
        name: str,
        value: str,
        *,
        kind: Literal["header", "text", "totp"] | None = None,
        hosts: Sequence[str] | None = None,
        header: str | None = None,
    ) -> Plan[Secret]:
        return one(Secret, Request("PUT", f"/secrets/{segment(name)}", given(value=value, kind=kind, hosts=hosts, header=header)))

    @call
    def delete_secret(self, name: str) -> Plan[None]:
        yield Request("DELETE", f"/secrets/{segment(name)}")

    @call
    def recordings(self) -> Plan[list[Recording]]:
        return every(Recording, "recordings", "/recordings")

    @call
    def nodes(self) -> Plan[list[FleetNode]]:
        """Lists a fleet's nodes. A server that runs alone has none."""
        return every(FleetNode, "nodes", "/nodes")

    @call
    def drain(self, node: str) -> Plan[Drained]:
        """Moves a node's sessions to other nodes, and has it take no more."""
        return one(Drained, Request("POST", f"/nodes/{segment(node)}/drain"))

    @call
    def undrain(self, node: str) -> Plan[None]:
        yield Request("DELETE", f"/nodes/{segment(node)}/drain")
