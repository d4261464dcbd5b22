opexpand_folder(emitter PUBLIC opexpand::infer)
