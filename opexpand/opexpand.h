// All of opexpand's public interface. A file of rules needs only <opexpand/expander/rule.h>.
#pragma once

#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/toolkit/toolkit.h"
#include "opexpand/verify/ort_session.h"
