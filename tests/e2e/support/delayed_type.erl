%% An exchange type named x-delayed-message, for tests of `tarry migrate` on a stock broker. It delays nothing. It
%% routes as its x-delayed-type does, and reports as waiting whatever number a test has set. Each callback is here
%% with its arities in both RabbitMQ 3.10 and 4.
-module(delayed_type).
-behaviour(rabbit_exchange_type).
-compile([export_all, nowarn_export_all]).

%% These are the places of the type and the arguments in the broker's record of an exchange.
as_ordinary(Exchange) ->
    {_, _, Type} = lists:keyfind(<<"x-delayed-type">>, 1, element(7, Exchange)),
    {ok, Module} = rabbit_registry:lookup_module(exchange, binary_to_atom(Type)),
    Module.

pass(Exchange, Function, Arguments) -> apply(as_ordinary(Exchange), Function, Arguments).

description() -> [{name, <<"x-delayed-message">>}, {description, <<"For tests">>}].
serialise_events() -> false.
info(Exchange) -> info(Exchange, [messages_delayed]).
info(Exchange, Items) ->
    {resource, _, _, Name} = element(2, Exchange),
    [{messages_delayed, persistent_term:get({waiting, Name}, 0)} || lists:member(messages_delayed, Items)].

route(Exchange, Message) -> pass(Exchange, route, [Exchange, Message]).
route(Exchange, Message, Options) -> pass(Exchange, route, [Exchange, Message, Options]).
validate(Exchange) -> pass(Exchange, validate, [Exchange]).
validate_binding(_, _) -> ok.
create(_, _) -> ok.
policy_changed(_, _) -> ok.
assert_args_equivalence(Exchange, Arguments) -> rabbit_exchange:assert_args_equivalence(Exchange, Arguments).
delete(Step, Exchange) -> pass(Exchange, delete, [Step, Exchange]).
delete(Step, Exchange, Bindings) -> pass(Exchange, delete, [Step, Exchange, Bindings]).
add_binding(Step, Exchange, Binding) -> pass(Exchange, add_binding, [Step, Exchange, Binding]).
remove_bindings(Step, Exchange, Bindings) -> pass(Exchange, remove_bindings, [Step, Exchange, Bindings]).
