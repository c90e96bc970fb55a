from pathlib import Path


def get_word_file(env, config):
    """Keeps the file in the task's cache, and refuses a cache that another trial has used."""
    text = env.setup_controller.execute("cat ~/word")
    if text is None:
        return None
    with open(Path(env.cache_dir, "word"), "x") as file:
        file.write(text)
    return file.name


def get_cloud_file(env, config):
    path = Path(env.cache_dir, config["dest"])
    if not path.exists():
        path.write_text("planted and grown")
        with open(Path(env.cache_dir_base, "downloads"), "a") as log:
            log.write(config["path"] + "\n")
    return str(path)
