from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.why.dag import resubmit_command


def test_the_command_to_go_on_does_not_go_back():
    arguments = "-Dag x.dag -maxjobs 2 -load_save early -dorescuefrom 1 -force"
    ad = ClassAd({"Cmd": '"condor_dagman"', "Iwd": '"/w"', "Arguments": literal(arguments)})
    assert resubmit_command(ad) == "(cd /w && condor_submit_dag -update_submit x.dag -maxjobs 2)"
