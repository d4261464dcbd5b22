// All of opexpand's public interface. A file of rules needs only <opexpand/expander/rule.h>.
#pragma once

#include "opexpand/emitter/helpers.h"
#include "opexpand/expander/convert.h"
#include "opexpand/expander/prepare.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/dispatch.h"
#include "opexpand/ir/order.h"
#include "opexpand/kernels/parallel.h"
#include "opexpand/toolkit/assessment.h"
#include "opexpand/toolkit/picture.h"
#include "opexpand/toolkit/plugin.h"
#include "opexpand/toolkit/toolkit.h"
#include "opexpand/verify/ort_session.h"
#include "opexpand/verify/rule_tester.h"
