import pytest

from its_env import load_classroom
from its_env.classroom import Classroom, StudentType

SINGLE_TYPE_TOML = "[types.keen]\nlearning = { WE = 0.1, PS = 1, CPS = 0.2 }\n"


def test_load_classroom_requires_only_learning_rates(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(SINGLE_TYPE_TOML, encoding="utf-8-sig")
    assert load_classroom(str(path)).types["keen"].learning.PS == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SINGLE_TYPE_TOML + "rushing = 40", "types.keen.rushing is 40: .* less than or equal to 1"),
        (SINGLE_TYPE_TOML + "rushin = 0.4", "types.keen.rushin is 0.4"),
        (SINGLE_TYPE_TOML + "seconds = nan", "types.keen.seconds is nan"),
        ("[types.keen]", "types.keen.learning: Field required"),
        ("", "types: Field required"),
        ('trait = "grit"\n' + SINGLE_TYPE_TOML, "a trait needs two types"),
        ("version = 2\n" + SINGLE_TYPE_TOML, "version is 2"),
        ('version = "1"\n' + SINGLE_TYPE_TOML, "version is '1': .* valid integer"),
        ("[types", "not TOML"),
        ("a = " + "[" * 5000, "not TOML"),
        ("#" * 1_000_001, "1,000,001 bytes"),
    ],
    ids=lambda text: text[-30:],
)
def test_load_classroom_reports_location_of_invalid_input(tmp_path, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(ValueError, match=f"mine.toml.*{message}"):
        load_classroom(path)


def test_load_classroom_lists_valid_names_for_unknown_name():
    with pytest.raises(ValueError, match=r"no classroom 'defualt'.*default, trait"):
        load_classroom("defualt")


@pytest.mark.parametrize(
    ("model", "toml_keys"),
    [
        (
            Classroom,
            "version description types trait slip guess forgetting expertise_reversal "
            "shortcut_cost frustration flattery visibility consolidation patience boredom "
            "modifiers",
        ),
        (
            StudentType,
            "share knowledge seconds rushing help_seeking hint_abuse learning interest",
        ),
    ],
)
def test_classroom_fields_declare_version_1_toml_keys(model, toml_keys):
    aliases = [field.validation_alias for field in model.model_fields.values()]
    assert aliases == toml_keys.split()
