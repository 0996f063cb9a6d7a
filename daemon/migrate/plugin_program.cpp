#include "daemon/migrate/plugin_program.hpp"

namespace tarry::migrate {

// No record definitions are at hand in `eval`, so fields are taken by position. Those used are the same from RabbitMQ
// 3.8 to 4.2.
const std::string_view kPluginProgram = R"erlang((fun() ->
%% Each node has a bag of {delay_entry, Key, Message, Ref}, and an ordered set of the keys {delay_key, DueMs, Exchange}.
Table = list_to_atom("rabbit_delayed_message" ++ atom_to_list(node())),
Index = list_to_atom(atom_to_list(Table) ++ "_index"),
Plugin = rabbit_delayed_message,
Keeper = tarry_plugin_hold,
LeaseMs = 60000,
PageMessages = 25000,
PageBytes = 64 bsl 20,
LineBytes = 96 bsl 10,

%% Records go out as one stream, cut into lines of base64.
put(output, {0, []}),
Print = fun Print(<<>>) -> ok;
            Print(Bytes) ->
              {Line, Rest} = split_binary(Bytes, min(byte_size(Bytes), LineBytes)),
              io:put_chars(["tarry:", base64:encode(Line), "\n"]),
              Print(Rest)
        end,
Flush = fun() -> Print(iolist_to_binary(element(2, put(output, {0, []})))) end,
Sized = fun(Bytes) -> [<<(iolist_size(Bytes)):32>>, Bytes] end,
Emit = fun(Record) ->
  {Before, Output} = get(output),
  Size = iolist_size(Record),
  put(output, {Before + Size, [Output, <<Size:32, (erlang:crc32(Record)):32>>, Record]}),
  Before + Size >= LineBytes andalso Flush(),
  Size
end,
Words = fun(Format, Terms) -> unicode:characters_to_binary(io_lib:format(Format, Terms)) end,
Fail = fun(Format, Terms) -> throw({failed, Words(Format, Terms)}) end,

HasTables = fun() ->
  mnesia:system_info(is_running) =:= yes andalso lists:member(Table, mnesia:system_info(tables)) andalso
    (mnesia:wait_for_tables([Table, Index], 30000) =:= ok orelse Fail("~s has not loaded the plugin's tables", [node()]))
end,
Names = fun({delay_key, _, Exchange}) ->
  {resource, Vhost, exchange, Name} = element(2, Exchange),
  [Sized(Vhost), Sized(Name)]
end,

%% Runs Job inside the plugin's process, between two of its own writes.
InPlugin = fun(Job) ->
  case whereis(Plugin) of
    undefined -> Job(none);
    Pid -> sys:replace_state(Pid, Job, LeaseMs)
  end
end,

%% The plugin starts no timer while its state has one that has run out. It goes on storing what is published.
StopTimer = fun(none) -> none;
               (State) ->
                 is_reference(element(2, State)) andalso erlang:cancel_timer(element(2, State)),
                 receive {timeout, _, {deliver, _}} -> ok after 0 -> ok end,
                 setelement(2, State, make_ref())
            end,
%% The keeper outlives this call, and starts the timer again even if tarry is killed. Its table has the page on offer.
Keep = fun Keep(Ms) ->
  receive
    {hold, From, NewMs} -> From ! {Keeper, catch is_tuple({InPlugin(StopTimer)})}, Keep(NewMs);
    release -> ok
  after Ms -> ok
  end
end,
Tell = fun(Message) ->
  Watch = monitor(process, Keeper),
  catch Keeper ! Message,
  receive {Keeper, Answer} -> demonitor(Watch, [flush]), Answer; {'DOWN', Watch, _, _, _} -> gone end
end,
Hold = fun(Ms) ->
  whereis(Keeper) =:= undefined andalso register(Keeper, spawn(fun() ->
    ets:new(Keeper, [named_table, public, ordered_set]),
    Keep(LeaseMs),
    gen_server:cast(Plugin, go)
  end)),
  Tell({hold, self(), Ms}) =:= true orelse Fail("the plugin on ~s does not answer", [node()])
end,

%% A #delivery or #basic_message before RabbitMQ 3.13, and since then a container for any protocol's message.
Open = fun Open(Delivery) when element(1, Delivery) =:= delivery -> Open(element(5, Delivery));
           Open({basic_message, _, Keys, Content, _, _}) -> {Keys, Content};
           Open(Container) -> {mc:routing_keys(Container), mc:protocol_state(mc:convert(mc_amqpl, Container))}
       end,
Contents = fun(Message, Limit) ->
  try
    {Keys, Content} = Open(Message),
    Encoded = rabbit_binary_generator:ensure_content_encoded(Content, rabbit_framing_amqp_0_9_1),
    Body = lists:reverse(element(6, Encoded)),
    case iolist_size([element(4, Encoded), Body]) > Limit of
      true -> Sized("it is larger than max_message_size");
      false -> [Sized(""), Sized(lists:map(Sized, Keys)), Sized(element(4, Encoded)), Sized(Body)]
    end
  catch _:Why -> Sized(Words("the broker cannot convert it to AMQP 0-9-1: ~0P", [Why, 4]))
  end
end,

%% A page ends between two milliseconds, so that a time says where the next one starts.
Offer = fun Offer(Key = {delay_key, Due, _}, Last, Count, Bytes, Page, Limit)
              when Due =:= Last; Count < PageMessages, Bytes < PageBytes ->
            Entries = ets:lookup(Table, Key),
            ets:insert(Keeper, {{Page, Count}, Key, [element(4, Entry) || Entry <- Entries]}),
            Where = Names(Key),
            {NewCount, NewBytes} = lists:foldl(fun({delay_entry, _, Message, Ref}, {N, Sum}) ->
              Unique = erlang:md5([term_to_binary(Ref), Where]),
              {N + 1, Sum + Emit([<<"m", N:32, Due:64, (N - Count):32>>, Unique, Where, Contents(Message, Limit)])}
            end, {Count, Bytes}, Entries),
            Offer(ets:next(Index, Key), Due, NewCount, NewBytes, Page, Limit);
          Offer(Next, Last, _, _, _, _) ->
            Emit(<<"p", Last:64, (if is_tuple(Next) -> 1; true -> 0 end)>>)
        end,

%% Older plugins spin on a key that has no entry, so both go in one transaction.
Delete = fun(Rows, Mask) ->
  mnesia:write_lock_table(Table),
  mnesia:write_lock_table(Index),
  lists:foreach(fun({{_, First}, Key, Refs}) ->
    Numbers = lists:seq(First, First + length(Refs) - 1),
    Stored = [Ref || {N, Ref} <- lists:zip(Numbers, Refs),
                     N div 8 < byte_size(Mask), binary:at(Mask, N div 8) band (1 bsl (N rem 8)) > 0],
    case lists:partition(fun(Entry) -> lists:member(element(4, Entry), Stored) end, ets:lookup(Table, Key)) of
      {_, []} -> mnesia:delete(Table, Key, write), mnesia:delete(Index, Key, write);
      {Gone, _} -> [mnesia:delete_object(Table, Entry, write) || Entry <- Gone]
    end
  end, Rows)
end,
Forget = fun Forget({Rows, More}, Mask) ->
               InPlugin(fun(State) -> {atomic, _} = mnesia:transaction(Delete, [Rows, Mask]), State end),
               Forget(ets:select(More), Mask);
             Forget(_, _) -> mnesia:sync_log()
         end,

Count = fun Count(Key, Counts) when is_tuple(Key) ->
              N = length(ets:lookup(Table, Key)),
              Count(ets:next(Index, Key), maps:update_with(Names(Key), fun(Sum) -> Sum + N end, N, Counts));
            Count(_, Counts) -> [Emit([<<"c", N:64>>, Where]) || {Where, N} <- maps:to_list(Counts), N > 0]
        end,

Here = fun(survey) ->
            Size = case HasTables() of true -> ets:info(Table, size); false -> 0 end,
            Emit([<<"n", Size:64, (erlang:system_time(millisecond)):64>>, atom_to_binary(node(), utf8)]);
          (count) -> HasTables() andalso Count(ets:first(Index), #{});
          ({hold, Ms}) -> Hold(Ms);
          (release) -> Tell(release);
          ({offer, Page, After, Limit}) ->
            Emit(<<"t", (erlang:system_time(millisecond)):64>>),
            Flush(),
            Hold(LeaseMs),
            ets:delete_all_objects(Keeper),
            Offer(ets:next(Index, {delay_key, After, []}), After, 0, 0, Page, Limit),
            Hold(LeaseMs);
          ({forget, Page, Mask}) ->
            Hold(LeaseMs),
            ets:member(Keeper, {Page, 0}) orelse Emit(<<"l">>),
            Forget(ets:select(Keeper, [{{{Page, '_'}, '_', '_'}, [], ['$_']}], 1000), base64:decode(Mask))
       end,

On = fun(Node, Request) ->
  rpc:call(Node, rabbit, is_running, [], 30000) =:= true orelse
    Fail("node ~s is down, and only it has its waiting messages: start it", [Node]),
  case rpc:call(Node, erl_eval, exprs, [Program, [{'Program', Program}, {'Requests', {here, Request}}]]) of
    {value, ok, _} -> ok;
    {value, Failed, _} -> throw(Failed);
    Other -> Fail("node ~s broke off: ~0P", [Node, Other, 6])
  end
end,
Members = fun() ->
  case erlang:function_exported(rabbit_nodes, list_members, 0) of
    true -> rabbit_nodes:list_members();
    false -> rabbit_mnesia:cluster_nodes(all)
  end
end,
Serve = fun({on, Node, Request}) -> On(binary_to_atom(base64:decode(Node), utf8), Request);
           (Request) -> [On(Node, Request) || Node <- lists:usort([node() | Members()])]
        end,
%% The depth of an error's text is limited, so that it shows no message.
Guarded = fun(Job) ->
  try Job(), ok
  catch {failed, Text} -> {failed, Text};
        _:Why -> {failed, Words("reading the plugin's tables on ~s failed: ~0P", [node(), Why, 6])}
  after Flush()
  end
end,

case Requests of
  {here, Mine} -> Guarded(fun() -> Here(Mine) end);
  _ -> case Guarded(fun() -> lists:foreach(Serve, Requests) end) of
         ok -> Emit("z");
         {failed, Error} -> Emit(["e", Error])
       end,
       Flush()
end
end)().)erlang";

}  // namespace tarry::migrate
