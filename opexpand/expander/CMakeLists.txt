opexpand_folder(expander PUBLIC opexpand::emitter)
