from kuntur.worker.starter.sandbox import folder_name


def test_a_long_name_gets_a_short_folder_of_its_own():
    names = ["vm", "worker1.node17.physics.example.org", "worker1.node18.physics.example.org"]
    folders = [folder_name(name) for name in names]
    assert folders[0] == "vm"
    assert len(set(folders)) == 3
    assert max(map(len, folders)) <= 13
