import pytest

from eduplanner.output import check_output_path, print_result, print_table


def test_print_functions_escape_control_characters_and_ignore_markup(capsys):
    name = "[/bold]:smile:\x1b]0;title\x07"
    print_result(name)
    print_table([name], [[name]])
    assert capsys.readouterr().out.split() == ["[/bold]:smile:\\x1b]0;title\\x07"] * 3


def test_check_output_path_rejects_symlink_to_input(tmp_path):
    (tmp_path / "log.csv").touch()
    (tmp_path / "link.csv").symlink_to("log.csv")
    with pytest.raises(ValueError, match="an input"):
        check_output_path(tmp_path / "link.csv", [tmp_path / "log.csv"])
