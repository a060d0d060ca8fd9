def test_a_profile_is_never_saved_as_a_recipe(patchbay, tmp_path):
    ran = patchbay("sync", tmp_path / "qwen.yaml", "--save")
    assert (ran.status, (tmp_path / "qwen.yaml").exists()) == (2, False)
    assert "A profile is not a recipe." in ran.err
