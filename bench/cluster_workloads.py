"""What a cluster costs: tasks, the shuffle, shipped files and nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import figures
import inputs
import probes
from cluster import CORES, NODES, Layout, Node
from contenders import CLUSTER, DUCKDB, FLOOR, OUTPUT, Contender, Setup, Workload, engine
from figures import Target
from prepare import Command

UNPACKED = ["-D", "mr.input.pack=false"]
DELAY_MS = 20


def empty_maps(setup: Setup, count: int, name: str = CLUSTER) -> Contender:
    return setup.containers(["sleep", "--maps", str(count), "-r", "0"], name, maps=count)


def weighing_master(contender: Contender) -> Contender:
    return replace(contender, name=f"{contender.name} (the AM's memory)", scale=probes.master_memory)


def short_tasks(setup: Setup) -> Workload:
    count = setup.scaled(2000)
    return Workload(
        f"{count:,} short tasks",
        [Contender(FLOOR, ["sh", "-c", f"seq {count} | xargs -n1 -P{CORES} true"]), empty_maps(setup, count)],
        [Target(CLUSTER, 1, FLOOR)],
        compares_outputs=False,
    )


def many_tasks(setup: Setup) -> Workload:
    maps, reduces = setup.scaled(10_000), setup.scaled(200)
    files = inputs.small_files(setup.scaled(250), maps)
    words: Command = ["wordcount", "-i", files, "-o", OUTPUT, "-r", str(reduces), *UNPACKED]
    job = weighing_master(setup.containers(words, maps=maps))
    return Workload(
        f"{maps:,} maps and {reduces} reduces",
        [engine(DUCKDB, "wordcount", files), job],
        [Target(job.name, 2, DUCKDB), Target(job.name, 200, figure=figures.MEMORY)],
        merges_parts=True,
    )


def many_reduces(setup: Setup) -> Workload:
    maps, reduces = setup.scaled(2000), setup.scaled(100, at_least=3)
    job: Command = ["wordcount", "-i", inputs.small_files(setup.scaled(50), maps), "-o", OUTPUT]
    packed = setup.containers([*job, "-r", "2"], "packed")
    few, many = (
        setup.containers([*job, "-r", str(count), *UNPACKED], f"{count} reduces", maps=maps, reduces=count)
        for count in (2, reduces)
    )
    return Workload(
        f"{maps:,} maps on the cluster",
        [packed, few, many],
        [Target(many.name, 1.3, few.name), Target(many.name, 4, packed.name)],
        merges_parts=True,
    )


def compressed_shuffle(setup: Setup) -> Workload:
    megabytes = setup.scaled(250)
    job: Command = ["sort", "-i", inputs.generated("text", megabytes), "-o", OUTPUT, "-r", "2"]

    def contender(name: str, codec: str | None) -> Contender:
        key = "mapreduce.map.output.compress"
        flags = ["-D", f"{key}=true", "-D", f"{key}.codec=org.apache.hadoop.io.compress.{codec}"]
        return replace(
            setup.containers([*job, *flags] if codec else job, name), probes=(probes.shuffle_bytes,)
        )

    off, zstd, lz4 = "uncompressed", "zstd", "LZ4"
    return Workload(
        f"Shuffle of text, {megabytes} MB",
        [contender(off, None), contender(zstd, "ZStandardCodec"), contender(lz4, "Lz4Codec")],
        [Target(zstd, 0.6, off, figures.SHUFFLE_BYTES), Target(lz4, None, off, figures.SHUFFLE_BYTES)],
    )


def delayed_shuffle(setup: Setup) -> Workload:
    # Only the first node has the vcores for a map or the AM, and only the second the memory for the reduce.
    layout = Layout((Node(vcores=6, memory_mb=3584, is_relayed=True), Node(vcores=1, memory_mb=4096)))
    properties = [
        "mapreduce.map.cpu.vcores=2",
        "yarn.app.mapreduce.am.resource.cpu-vcores=2",
        "mapreduce.reduce.memory.mb=4096",
        "mapreduce.job.reduce.slowstart.completedmaps=1",
    ]
    megabytes = setup.scaled(500)
    job: Command = ["sort", "-i", inputs.generated("records", megabytes), "-o", OUTPUT, "-r", "1"]
    job += [word for one in properties for word in ("-D", one)]

    def contender(name: str, delay_ms: int) -> Contender:
        probe = partial(probes.relayed_shuffle, delay_seconds=delay_ms / 1000)
        return replace(setup.containers(job, name), layout=layout, probes=(probe,))

    near, far = contender("no delay", 0), contender(f"{DELAY_MS} ms each way", DELAY_MS)
    return Workload(
        f"One reducer's shuffle, {megabytes} MB",
        [near, far],
        [Target(far.name, 0.8, near.name, figures.SHUFFLE_RATE)],
        note="The shuffle rate is that at a relay between the maps' node and the reducer, "
        "from the first data to the last.",
    )


def shipped_archive(setup: Setup) -> Workload:
    megabytes = setup.scaled(100)
    job: Command = ["-i", inputs.first_lines_of_text(100), "-o", OUTPUT, "-r", "0", "--mapper"]
    bare = setup.containers([*job, "sleep 0.2 && cat"], "no archive")
    mapper, archive = "sleep 0.2 && cat shipped/0/0 >/dev/null && cat", inputs.archive(megabytes)
    laden = setup.containers([*job, mapper, "--archive", f"{archive}#shipped"], f"{megabytes} MB archive")
    return Workload("A job of 0.2 s, run again", [bare, laden], [Target(laden.name, 2, bare.name)])


def many_nodes(setup: Setup) -> Workload:
    maps = setup.scaled(100_000)

    def contender(nodes: int) -> Contender:
        job = empty_maps(setup, maps, f"{nodes} nodes")
        return replace(
            job, layout=Layout((Node(),) * nodes), scale=probes.master_memory, probes=(probes.rm_load,)
        )

    few, many = contender(NODES), contender(setup.scaled(300, at_least=NODES + 1))
    return Workload(
        f"{maps:,} empty maps (the AM's memory)",
        [few, many],
        [Target(many.name, 2, few.name, figures.RM_CPU), Target(many.name, 0, figure=figures.NODES_LOST)],
        compares_outputs=False,
        note=f"The {many.name} are real NMs on this machine too, with an RM of their own.",
    )


def million_maps(setup: Setup) -> Workload:
    def contender(maps: int) -> Contender:
        job = empty_maps(setup, maps, f"{maps:,} maps")
        return replace(job, scale=probes.master_memory, probes=(probes.answers,))

    small, large = contender(setup.scaled(100_000)), contender(setup.scaled(1_000_000))
    return Workload(
        "Ten times the empty maps (the AM's memory)",
        [small, large],
        [
            Target(large.name, 12, small.name),
            Target(large.name, 12, small.name, figures.MEMORY),
            Target(large.name, 2, figure=figures.SLOWEST_STATUS),
            Target(large.name, 2, figure=figures.SLOWEST_PAGE),
        ],
        compares_outputs=False,
        runs_once=True,
        note="Ten times the empty maps is timed and weighed in a single run of each, "
        "while `status` and the job's page are asked once a second.",
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "short-tasks": short_tasks,
    "many-tasks": many_tasks,
    "many-reduces": many_reduces,
    "compressed-shuffle": compressed_shuffle,
    "delayed-shuffle": delayed_shuffle,
    "archive": shipped_archive,
    "many-nodes": many_nodes,
    "million-maps": million_maps,
}
