opexpand_folder(infer PUBLIC opexpand::ir)
