// All of opexpand's public interface. docs/library.md names the part that most programs need.
#pragma once

#include "opexpand/emitter/helpers.h"
#include "opexpand/formats/model_file.h"
#include "opexpand/formats/tensor_file.h"
#include "opexpand/infer/broadcast.h"
#include "opexpand/infer/promotion.h"
#include "opexpand/ir/dispatch.h"
#include "opexpand/ir/order.h"
#include "opexpand/loops/parallel.h"
#include "opexpand/runtime/ort_session.h"
#include "opexpand/testing/rule_tester.h"
#include "opexpand/toolkit/plugin.h"
#include "opexpand/toolkit/toolkit.h"
