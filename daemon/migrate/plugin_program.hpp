// The Erlang module that reads the plugin's tables, for `rabbitmqctl eval`. plugin_shell.hpp runs it.
#pragma once

#include <string_view>

namespace tarry::migrate {

// Its `main` takes a function that loads it on a node, and a list of these requests, which it carries out in order:
//
//   survey                                    a record `n` for each node
//   count                                     a record `c` for each exchange on each node
//   {expect, Mark}                            fails unless the global parameter tarry_migrate has that number
//   {hold, Ms}                                the plugin delivers nothing for that long
//   release                                   ends the hold
//   {on, Node, {offer, Page, AfterMs, Limit}} holds that node; then `t`, an `m` for each message of a page, and `p`
//   {on, Node, {forget, Page, Mask}}          deletes the page's messages whose bits are set; `l` if no hold is left
//
// The last record is `z`, or `e` with the text of an error. The program names each record's fields.
extern const std::string_view kPluginProgram;

}  // namespace tarry::migrate
