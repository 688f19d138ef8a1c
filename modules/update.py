"""The update engine: it works through a list of commands, beside the core's other three engines.

`ftrain.isa.commands` says what each command does.
"""

from myhdl import always, always_comb, concat

from ftrain.isa import formats
from ftrain.isa.commands import ALL_JOBS, HALF_BEATS, Kind, command_format
from ftrain.isa.design import Design, Unit
from ftrain.modules import descriptors
from ftrain.modules.arbiter import write_arbiter
from ftrain.modules.axi import memory_port
from ftrain.modules.bursts import burst_cutter, burst_ports
from ftrain.modules.memories import queue_ports, short_queue
from ftrain.modules.reader import beat_ports, reader
from ftrain.modules.update_tiles import number_wires, tiles
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, join, like, unsigned
from ftrain.modules.writer import result_ports, writer

# Enough to cover memory's latency, and few enough that the core's own loads are not held up.
READS_IN_FLIGHT = 8
_STORES_WAITING = 32
# The fewest that a `burst_cutter` takes. Here each has one turn.
_LOOPS = 2


def update_ports() -> Bundle:
    """The core may run `permitted` jobs. `progress` pulses while the engine is at work."""
    flags = ("done", "progress", "read_failed", "write_failed", "quiet")
    return Bundle(permitted=unsigned(formats.WAIT_BITS), **{name: flag() for name in flags})


@block
def update_engine(
    clk: Wire,
    reset: Wire,
    halt: Wire,
    held: Wire,
    first_address: Wire,
    count: Wire,
    axi: Bundle,
    status: Bundle,
    design: Design,
) -> Logic:
    """Runs `count` commands when `reset` falls. `halt` holds back its new bursts on `axi`.

    While `held`, it goes no further than a `PERMIT`.
    """
    parts = Parts(clk)
    layout, beat, fetch = (
        command_format(design),
        beat_ports(design),
        descriptors.fetch_ports(design),
    )
    command, numbers = descriptors.engine_ports(layout), number_wires(design)
    parts.append(
        descriptors.descriptor_stream(
            clk, reset, first_address, count, fetch, beat, formats.QUEUES, layout, {}, command
        )
    )

    load = _transfer(parts, command.run, address=command.address, place=command.place)
    reads = burst_ports(design, "address", "place")
    reading = Bundle(halt=halt, quiet=flag(), failed=status.read_failed)
    parts.append(burst_cutter(clk, reset, load, _LOOPS, reads))
    parts.append(
        reader(
            clk,
            reset,
            reading,
            [(fetch, layout)],
            reads,
            command.kind,
            axi,
            beat,
            design,
            READS_IN_FLIGHT,
        )
    )

    results = {Kind.STORE_WORDS: result_ports(design)}
    state = result_ports(design)
    if design.has(Unit.UPDATE):
        results[Kind.STORE_STATE] = state
    ports = [memory_port(design) for _ in results] if len(results) > 1 else [axi]
    stores = [_store_ports(halt) for _ in results]
    for result, port, store in zip(results.values(), ports, stores, strict=True):
        parts.append(_store_stream(clk, reset, command, store, result, port, design))
    if len(ports) > 1:
        parts.append(write_arbiter(clk, reset, *ports, axi))
    else:
        parts.constant(numbers.keeps)

    turn = Bundle(start=flag(), ready=flag())
    parts.append(
        tiles(clk, reset, command, turn, beat, state, results[Kind.STORE_WORDS], numbers, design)
    )
    every = Bundle(
        **{
            name: join([getattr(store, name) for store in (stores[0], stores[-1])])
            for name in ("full", "behind", "busy", "failed", "moving", "quiet")
        }
    )
    pushes = stores[0].push, stores[1].push if len(stores) > 1 else flag()
    parts.append(
        _dispatcher(
            clk,
            reset,
            held,
            count,
            command,
            load,
            beat,
            turn,
            numbers.keeps,
            every,
            *pushes,
            status,
        )
    )

    @always(clk.posedge)
    def watch() -> None:
        status.progress.next = beat.valid or every.moving != 0
        status.write_failed.next = every.failed != 0
        status.quiet.next = reading.quiet and every.quiet == 3

    return list(parts), watch


@block
def no_engine(clk: Wire, status: Bundle) -> Logic:
    """The `status` of a design that leaves the engine out."""
    parts, levels = Parts(clk), {"permitted": ALL_JOBS, "done": True, "quiet": True}
    for name, wire in vars(status).items():
        parts.constant(wire, levels.get(name, False))
    return list(parts)


def _transfer(parts: Parts, run: Wire, **addresses: Wire) -> Bundle:
    """A single run of beats, as `burst_cutter` takes it."""
    names = ("count", *(f"{name}_jump" for name in addresses))
    loops = {f"{name}{n}": parts.constant(unsigned(1)) for name in names for n in range(_LOOPS)}
    return Bundle(start=flag(), finished=flag(), run=run, **addresses, **loops)


def _store_ports(halt: Wire) -> Bundle:
    """`behind`: another tile's results might not fit. `busy`: not all is acknowledged."""
    flags = ("push", "full", "behind", "busy", "moving", "failed", "quiet")
    return Bundle(halt=halt, **{name: flag() for name in flags})


@block
def _dispatcher(
    clk: Wire,
    reset: Wire,
    held: Wire,
    count: Wire,
    command: Bundle,
    load: Bundle,
    beat: Bundle,
    turn: Bundle,
    keeps: Wire,
    stores: Bundle,
    push_words: Wire,
    push_state: Wire,
    status: Bundle,
) -> Logic:
    """Starts each command once it can, in order. Only loads hold up the next while they run."""
    last_load, store_state, store_words, permit = (
        int(kind) for kind in (Kind.LOAD_NUMBERS, Kind.STORE_STATE, Kind.STORE_WORDS, Kind.PERMIT)
    )
    loading, landed = unsigned(6), flag()
    storing, computing, permitting, has_commands = (flag() for _ in range(4))
    wait_bits, fetched = formats.WAIT_BITS, formats.QUEUES

    @always(clk.posedge)
    def dispatch() -> None:
        load.start.next = command.start and command.kind <= last_load
        push_words.next = False
        push_state.next = False
        turn.start.next = False
        command.finished.next = load.finished
        if command.start and command.kind > last_load:
            storing.next = command.kind <= store_words
            computing.next = command.kind > store_words and command.kind != permit
            permitting.next = command.kind == permit
        if storing and stores.full == 0:
            push_words.next = command.kind == store_words
            push_state.next = command.kind == store_state and not keeps
            storing.next = False
            command.finished.next = True
        if computing and turn.ready and loading == 0 and stores.behind == 0:
            turn.start.next = True
            computing.next = False
            command.finished.next = True
        if permitting and stores.busy == 0:
            status.permitted.next = command.address[wait_bits:]
            permitting.next = held
            command.finished.next = not held
        has_commands.next = count != 0
        status.done.next = status.permitted == ALL_JOBS
        if reset:
            storing.next = False
            computing.next = False
            permitting.next = False
            if has_commands:
                status.permitted.next = 0
            else:
                status.permitted.next = ALL_JOBS

    @always(clk.posedge)
    def count_loads() -> None:
        landed.next = beat.valid and beat.last and beat.target != fetched
        if load.start and not landed:
            loading.next = loading + 1
        elif landed and not load.start:
            loading.next = loading - 1
        if reset:
            loading.next = 0

    return dispatch, count_loads


@block
def _store_stream(
    clk: Wire,
    reset: Wire,
    command: Bundle,
    ports: Bundle,
    result: Bundle,
    axi: Bundle,
    design: Design,
) -> Logic:
    """Queues the stores of one stream of results, and does each once its beats have come."""
    parts = Parts(clk)
    address_bits, run_bits = len(command.address), (HALF_BEATS - 1).bit_length()
    waiting, bursts = queue_ports(address_bits + run_bits), burst_ports(design, "address")
    store = _transfer(parts, unsigned(run_bits), address=like(command.address))
    cutting, stored = flag(), flag()
    owed, added, unanswered = unsigned(run_bits + 3), unsigned(run_bits + 1), unsigned(7)
    roomy, entry_bits = design.output_beats - HALF_BEATS, address_bits + run_bits
    parts.append(short_queue(clk, reset, waiting, _STORES_WAITING, late_pushes=1))
    parts.append(burst_cutter(clk, reset, store, _LOOPS, bursts))
    parts.append(writer(clk, reset, ports, result, bursts, axi, ports.moving, stored, design))

    @always_comb
    def connect() -> None:
        waiting.push.next = ports.push
        waiting.data.next = concat(command.address, command.run[run_bits:])
        waiting.pop.next = waiting.filled and not cutting
        ports.full.next = not waiting.room

    @always(clk.posedge)
    def hand_over() -> None:
        store.start.next = waiting.pop
        if not cutting:
            store.address.next = waiting.head[entry_bits:run_bits]
            store.run.next = waiting.head[run_bits:]
            cutting.next = waiting.filled
        if store.finished or reset:
            cutting.next = False

    @always(clk.posedge)
    def tally() -> None:
        added.next = 0
        if ports.push:
            added.next = command.run[run_bits:] + 1
        owed.next = owed + added - int(ports.moving)
        ports.behind.next = owed >= roomy
        ports.busy.next = unanswered != 0
        if ports.push and not stored:
            unanswered.next = unanswered + 1
        elif stored and not ports.push:
            unanswered.next = unanswered - 1
        if reset:
            owed.next = 0
            unanswered.next = 0

    return list(parts), connect, hand_over, tally
