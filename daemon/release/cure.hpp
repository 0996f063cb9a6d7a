#pragma once

#include "proto/methods.hpp"

namespace tarry::release {

// Whether the broker has turned tarry's account away from a vhost, as against being away or full itself.
bool refuses_vhost(const proto::Close& close);

// The broker's refusal of tarry's own account, worded for the client whose publish it stops.
proto::Close with_cure(const proto::Close& refusal);

}  // namespace tarry::release
