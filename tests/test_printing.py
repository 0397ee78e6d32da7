from gangline.cli.printing import print_table


def test_columns_line_up_beside_wide_letters_and_combining_accents(capsys):
    print_table(["TEAM", "GPUS"], [["研究", 1], ["cafe\u0301", 2], ["labs", 3]], apart=False)
    assert capsys.readouterr().out.splitlines() == [
        "TEAM  GPUS",
        "研究     1",
        "cafe\u0301     2",
        "labs     3",
    ]
