opexpand_folder(ir PUBLIC fmt::fmt PRIVATE opexpand_boost)
