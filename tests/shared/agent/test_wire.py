from kuntur.shared.agent import types, wire

# An agent outlives its daemon, and both read these tuples by position. Their names do not
# travel and may change, but never add, remove or reorder the fields of an entry.
SHAPES = {
    b"kuntur agent 4\n": {
        "FileInfo": "name st_mode size mtime_ns",
        "FileContent": "info version ctime_ns data",
        "NewFile": "path mode data mtime_ns link",
        "StatRequest": "path beneath follow_links",
        "Isolation": "replaced hidden needed named",
        "AgentJob": "key note pid lease suspended exit",
        "JobExit": "code signal core_dumped lease_expired lost usage excess_memory_kib "
        "excess_threads",
        "JobUsage": "seconds user_cpu system_cpu peak_memory_kib processes held_memory_kib "
        "quiet_seconds",
        "Launch": "key argv env cwd stdin stdout stderr append core_bytes lease note folders files "
        "max_memory_kib max_threads max_cpus cgroups stack_bytes umask earlier_copies isolation "
        "oom_score_adj shell_prefix inputs inputs_since",
    }
}


def test_a_new_shape_takes_a_new_greeting():
    tuples = {name: each for name, each in vars(types).items() if hasattr(each, "_fields")}
    shapes = {name: " ".join(each._fields) for name, each in tuples.items()}
    assert shapes == SHAPES.get(wire.GREETING), "raise the number in GREETING, and add its shapes"
