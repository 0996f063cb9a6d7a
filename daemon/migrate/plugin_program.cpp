#include "daemon/migrate/plugin_program.hpp"

namespace tarry::migrate {

// The broker's header files are not at hand, so its records are read by position. The fields used are the same from
// RabbitMQ 3.8 to 4.2.
const std::string_view kPluginProgram = R"erlang(
-export([main/2, here/1]).

%% Each node has a bag of entries, and an ordered set of their keys.
-record(delay_key, {due, exchange}).
-record(delay_entry, {key, message, ref}).
table() -> list_to_atom("rabbit_delayed_message" ++ atom_to_list(node())).
index() -> list_to_atom(atom_to_list(table()) ++ "_index").

lease_ms() -> 60000.
page_is_full(Messages, Bytes) -> Messages >= 25000 orelse Bytes >= 64 bsl 20.
line_bytes() -> 96 bsl 10.

main(Load, Requests) ->
  Serve = fun({on, Node, Request}) -> on(binary_to_atom(base64:decode(Node), utf8), Load, Request);
             (Request) -> [on(Node, Load, Request) || Node <- lists:usort([node() | members()])]
          end,
  case guarded(fun() -> lists:foreach(Serve, Requests) end) of
    ok -> emit("z");
    {failed, Text} -> emit(["e", Text])
  end,
  flush().

members() ->
  try rabbit_nodes:list_members() catch error:undef -> rabbit_mnesia:cluster_nodes(all) end.

on(Node, Load, Request) ->
  rpc:call(Node, rabbit, is_running, [], 30000) =:= true orelse
    fail("node ~s is down, and no other has its waiting messages: start it", [Node]),
  case rpc:call(Node, Load(Node), here, [Request]) of
    ok -> ok;
    {failed, _} = Failed -> throw(Failed);
    Other -> fail("node ~s broke off: ~0P", [Node, Other, 4])
  end.

here(Request) -> guarded(fun() -> serve(Request) end).

%% An error is printed only to a small depth, so that it shows no message.
guarded(Job) ->
  try Job() of _ -> ok
  catch {failed, _} = Failed -> Failed;
        _:Why -> {failed, words("cannot read the plugin's tables on ~s: ~0P", [node(), Why, 4])}
  after flush()
  end.

fail(Format, Terms) -> throw({failed, words(Format, Terms)}).
words(Format, Terms) -> unicode:characters_to_binary(io_lib:format(Format, Terms)).

serve(survey) ->
  Waiting = case has_tables() of true -> ets:info(table(), size); false -> 0 end,
  emit([<<"n", Waiting:64, (erlang:system_time(millisecond)):64>>, atom_to_binary(node(), utf8)]);
serve(count) -> has_tables() andalso count(table(), index(), ets:first(index()), #{});
serve({expect, Mark}) ->
  rabbit_runtime_parameters:value_global(tarry_migrate) =:= Mark orelse
    fail("it reaches ~s, which is not a node of the broker at --management", [node()]);
serve({hold, Ms}) -> hold(Ms);
serve(release) -> tell_keeper(release);
serve({offer, Page, After, Limit}) ->
  emit(<<"t", (erlang:system_time(millisecond)):64>>),
  flush(),
  hold(lease_ms()),
  ets:delete_all_objects(tarry_offered),
  offer({table(), index(), Page, Limit}, ets:next(index(), #delay_key{due = After, exchange = []}), After, 0, 0),
  hold(lease_ms());
serve({forget, Page, Mask}) ->
  hold(lease_ms()),
  ets:member(tarry_offered, {Page, 0}) orelse emit("l"),
  forget(ets:select(tarry_offered, [{{{Page, '_'}, '_', '_'}, [], ['$_']}], 1000), base64:decode(Mask)).

has_tables() ->
  mnesia:system_info(is_running) =:= yes andalso lists:member(table(), mnesia:system_info(tables)) andalso
    (mnesia:wait_for_tables([table(), index()], 30000) =:= ok orelse fail("~s is still loading its tables", [node()])).

count(Table, Index, Key = #delay_key{}, Counts) ->
  N = length(ets:lookup(Table, Key)),
  count(Table, Index, ets:next(Index, Key), maps:update_with(names(Key), fun(Sum) -> Sum + N end, N, Counts));
count(_, _, _, Counts) -> [emit([<<"c", N:64>>, Names]) || {Names, N} <- maps:to_list(Counts), N > 0].

names(#delay_key{exchange = Exchange}) ->
  {resource, Vhost, exchange, Name} = element(2, Exchange),
  [sized(Vhost), sized(Name)].

%% A page ends between two milliseconds, so that a time says where the next one starts.
offer(Job = {Table, Index, Page, Limit}, Key = #delay_key{due = Due}, Last, First, Bytes) ->
  case Due > Last andalso page_is_full(First, Bytes) of
    true -> emit(<<"p", Last:64, 1>>);
    false ->
      Entries = ets:lookup(Table, Key),
      ets:insert(tarry_offered, {{Page, First}, Key, [Ref || #delay_entry{ref = Ref} <- Entries]}),
      Sizes = [emit([<<"m", N:32, Due:64, (N - First):32>>, erlang:md5([term_to_binary(Ref), names(Key)]), names(Key),
                     contents(Message, Limit)])
               || {N, #delay_entry{message = Message, ref = Ref}} <- from(First, Entries)],
      offer(Job, ets:next(Index, Key), Due, First + length(Entries), Bytes + lists:sum(Sizes))
  end;
offer(_, _, Last, _, _) -> emit(<<"p", Last:64, 0>>).

from(First, List) -> lists:zip(lists:seq(First, First + length(List) - 1), List).

contents(Message, Limit) ->
  try
    {Keys, Content} = open(Message),
    {content, _, _, Properties, _, Reversed} =
      rabbit_binary_generator:ensure_content_encoded(Content, rabbit_framing_amqp_0_9_1),
    case iolist_size(Reversed) > Limit of
      true -> sized("its body is larger than max_message_size");
      false -> [sized(""), sized([sized(Key) || Key <- Keys]), sized(Properties), sized(lists:reverse(Reversed))]
    end
  catch _:Why -> sized(words("the broker cannot convert it to AMQP 0-9-1: ~0P", [Why, 4]))
  end.

%% The first two are from before RabbitMQ 3.13, and outlast an upgrade. Its container holds any protocol's message.
open(Delivery) when element(1, Delivery) =:= delivery -> open(element(5, Delivery));
open({basic_message, _, Keys, Content, _, _}) -> {Keys, Content};
open(Container) -> {mc:routing_keys(Container), mc:protocol_state(mc:convert(mc_amqpl, Container))}.

%% Older plugins spin on a key that has no entry, so both go in one transaction.
forget({Rows, More}, Mask) ->
  Delete = fun(Table, Index) ->
    mnesia:write_lock_table(Table),
    mnesia:write_lock_table(Index),
    [delete(Table, Index, Key, [Ref || {N, Ref} <- from(First, Refs), is_set(Mask, N)])
     || {{_, First}, Key, Refs} <- Rows]
  end,
  in_plugin(fun(State) -> {atomic, _} = mnesia:transaction(Delete, [table(), index()]), State end),
  forget(ets:select(More), Mask);
forget('$end_of_table', _) -> mnesia:sync_log().

is_set(Mask, N) -> N div 8 < byte_size(Mask) andalso binary:at(Mask, N div 8) band (1 bsl (N rem 8)) > 0.

delete(Table, Index, Key, Refs) ->
  case lists:partition(fun(#delay_entry{ref = Ref}) -> lists:member(Ref, Refs) end, ets:lookup(Table, Key)) of
    {_, []} -> mnesia:delete(Table, Key, write), mnesia:delete(Index, Key, write);
    {Stored, _} -> [mnesia:delete_object(Table, Entry, write) || Entry <- Stored]
  end.

%% Changes the state of the plugin's process, between two of its own writes.
in_plugin(Change) ->
  case whereis(rabbit_delayed_message) of
    undefined -> Change({state, not_set});
    Plugin -> sys:replace_state(Plugin, Change, lease_ms())
  end.

%% The plugin starts no timer while its state has one that has run out. It goes on storing what is published.
stop_timer(State) ->
  is_reference(element(2, State)) andalso erlang:cancel_timer(element(2, State)),
  receive {timeout, _, {deliver, _}} -> ok after 0 -> ok end,
  setelement(2, State, make_ref()).

hold(Ms) ->
  whereis(tarry_keeper) =:= undefined andalso register(tarry_keeper, spawn(fun keeper/0)),
  is_tuple(tell_keeper({hold, self(), Ms})) orelse fail("the plugin on ~s does not answer", [node()]).

tell_keeper(Message) ->
  Watch = monitor(process, tarry_keeper),
  catch tarry_keeper ! Message,
  receive {held, State} -> demonitor(Watch, [flush]), State; {'DOWN', Watch, _, _, _} -> gone end.

%% It outlives the call, and starts the plugin's timer again even if tarry is killed. Its table has the page on offer.
keeper() ->
  ets:new(tarry_offered, [named_table, public, ordered_set]),
  try keep(lease_ms()) after gen_server:cast(rabbit_delayed_message, go) end.

keep(Ms) ->
  receive
    {hold, From, NewMs} -> From ! {held, in_plugin(fun stop_timer/1)}, keep(NewMs);
    release -> ok
  after Ms -> ok
  end.

%% Records go out as one stream, cut into lines of base64.
emit(Record) ->
  {Before, Output} = take_output(),
  Size = iolist_size(Record),
  put(output, {Before + Size, [Output, <<Size:32, (erlang:crc32(Record)):32>>, Record]}),
  Before + Size >= line_bytes() andalso flush(),
  Size.

take_output() -> case erase(output) of undefined -> {0, []}; Output -> Output end.
flush() -> print(iolist_to_binary(element(2, take_output()))).
sized(Bytes) -> [<<(iolist_size(Bytes)):32>>, Bytes].

print(<<>>) -> ok;
print(Bytes) ->
  {Line, Rest} = split_binary(Bytes, min(byte_size(Bytes), line_bytes())),
  io:put_chars(<<"tarry:", (base64:encode(Line))/binary, "\n">>),
  print(Rest).
)erlang";

}  // namespace tarry::migrate
