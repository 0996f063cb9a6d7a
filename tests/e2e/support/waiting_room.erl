%% Keeps messages in tables shaped as the delayed-message plugin's, in the record that the broker at hand uses.
%% It is an exchange type. Such an exchange keeps all that it gets, in the name of the exchange `later`, and for as
%% many milliseconds as its own name says. A message that falls due is deleted, and goes nowhere.
-module(waiting_room).
-behaviour(rabbit_exchange_type).
-compile([export_all, nowarn_export_all]).

table() -> list_to_atom("rabbit_delayed_message" ++ atom_to_list(node())).
index() -> list_to_atom(atom_to_list(table()) ++ "_index").

open() ->
    mnesia:start(),
    {atomic, ok} = mnesia:create_table(table(), [{record_name, delay_entry}, {attributes, [delay_key, delivery, ref]},
                                                 {type, bag}]),
    {atomic, ok} = mnesia:create_table(index(), [{record_name, delay_index}, {attributes, [delay_key, const]},
                                                 {type, ordered_set}]),
    gen_server:start({local, rabbit_delayed_message}, ?MODULE, [], []),
    rabbit_registry:register(exchange, <<"x-waiting-room">>, ?MODULE).

sizes() -> [ets:info(table(), size), ets:info(index(), size)].

clear() -> [mnesia:clear_table(Table) || Table <- [table(), index()]].

keep(Key, Message) ->
    mnesia:dirty_write(index(), {delay_index, Key, true}),
    mnesia:dirty_write(table(), {delay_entry, Key, Message, make_ref()}).

%% Adds copies of the last message, five to each following millisecond.
multiply(Copies) ->
    [{delay_entry, {delay_key, Due, Exchange}, Message, _} | _] = ets:lookup(table(), ets:last(index())),
    lists:foreach(fun(N) -> keep({delay_key, Due + 1 + N div 5, Exchange}, Message) end, lists:seq(0, Copies - 1)).

%% Makes all due in the same millisecond, in their order.
gather() ->
    Entries = [Entry || {_, Key, _} <- ets:tab2list(index()), Entry <- ets:lookup(table(), Key)],
    Last = ets:last(index()),
    clear(),
    lists:foreach(fun({delay_entry, _, Message, _}) -> keep(Last, Message) end, Entries).

%% As in the plugin, a timer that has run out is not replaced until its message comes, or `go` does.
init([]) -> {ok, {state, not_set}}.
handle_call({keep, Key, Message}, _, State = {state, Timer}) ->
    keep(Key, Message),
    {reply, [], case Timer =:= not_set orelse erlang:cancel_timer(Timer) of false -> State; _ -> with_timer() end}.
handle_cast(go, _) -> {noreply, with_timer()}.
handle_info({timeout, _, {deliver, Key}}, _) ->
    [mnesia:dirty_delete(Table, Key) || Table <- [table(), index()]],
    {noreply, with_timer()}.

with_timer() ->
    case ets:first(index()) of
        Key = {delay_key, Due, _} ->
            {state, erlang:start_timer(max(0, Due - erlang:system_time(millisecond)), self(), {deliver, Key})};
        _ -> {state, not_set}
    end.

route(Exchange, Message, _) -> route(Exchange, Message).
route(Exchange, Message) ->
    Name = element(2, Exchange),
    Due = erlang:system_time(millisecond) + binary_to_integer(element(4, Name)),
    Later = setelement(2, Exchange, setelement(4, Name, <<"later">>)),
    gen_server:call(rabbit_delayed_message, {keep, {delay_key, Due, Later}, Message}, infinity).

description() -> [{name, <<"x-waiting-room">>}].
serialise_events() -> false.
info(_) -> [].
info(_, _) -> [].
validate(_) -> ok.
validate_binding(_, _) -> ok.
create(_, _) -> ok.
policy_changed(_, _) -> ok.
assert_args_equivalence(_, _) -> ok.
delete(_, _) -> ok.
delete(_, _, _) -> ok.
add_binding(_, _, _) -> ok.
remove_bindings(_, _, _) -> ok.
