"""What a query may use in PostgreSQL, judged on the trees that the server itself makes of it.

A read-only transaction is not enough: in one, a superuser can still read files, reach other servers and end sessions.
Tokens are not enough either, since `x.f`, an operator, a cast or a view can each call a function.

The query itself may call only the functions listed here. The views and row policies that it draws on are their
owner's, and may call whatever is not declared volatile.
"""

import re

from sayso.sql.postgres.connection import Connection

_ALLOWED = """
array_agg avg bit_and bit_or bit_xor bool_and bool_or any_value corr count covar_pop covar_samp every json_agg
json_object_agg jsonb_agg jsonb_object_agg max min mode percentile_cont percentile_disc range_agg regr_avgx regr_avgy
regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg sum
var_pop var_samp variance
cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
abs acos acosd acosh asin asind asinh atan atan2 atan2d atand atanh cbrt ceil ceiling cos cosd cosh cot degrees div exp
floor gcd lcm ln log log10 min_scale mod num_nonnulls num_nulls pi pow power radians random round scale sign sin sind
sinh sqrt tan tand tanh trim_scale trunc width_bucket
ascii bit_length btrim char_length character_length chr concat concat_ws convert_from convert_to decode encode format
initcap is_normalized left length like_escape lower lpad ltrim md5 normalize octet_length overlay position quote_ident
quote_literal regexp_count regexp_instr regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array
regexp_split_to_table regexp_substr repeat replace reverse right rpad rtrim sha256 similar_to_escape split_part
starts_with string_to_array string_to_table strpos substr substring to_hex translate upper gen_random_uuid
age clock_timestamp date date_add date_bin date_part date_subtract date_trunc extract isfinite justify_days
justify_hours justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps
statement_timestamp timezone to_char to_date to_number to_timestamp transaction_timestamp
array_append array_cat array_dims array_length array_lower array_ndims array_position array_positions array_prepend
array_remove array_replace array_to_json array_to_string array_upper cardinality generate_series generate_subscripts
trim_array unnest daterange int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange
upper_inc upper_inf
json_array_elements json_array_elements_text json_array_length json_build_array json_build_object json_each
json_each_text json_extract_path json_extract_path_text json_object_keys json_typeof jsonb_array_elements
jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object jsonb_each jsonb_each_text
jsonb_extract_path jsonb_extract_path_text jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_path_query_array
jsonb_path_query_first jsonb_pretty jsonb_strip_nulls jsonb_typeof row_to_json to_json to_jsonb
phraseto_tsquery plainto_tsquery to_tsquery to_tsvector ts_headline ts_rank ts_rank_cd websearch_to_tsquery pg_typeof
"""
ALLOWED = frozenset(_ALLOWED.split())

# These judge a row `p` of pg_proc and `c` of pg_class. An extension may add forms of a listed function, as citext does.
_LISTED = f"p.proname = ANY ('{{{','.join(sorted(ALLOWED))}}}')"
_BUILT_IN = f"({_LISTED} AND p.pronamespace = 'pg_catalog'::regnamespace)"
IS_ALLOWED = f"""({_BUILT_IN} OR p.provolatile != 'v' AND (
    p.oid IN (SELECT oprcode FROM pg_operator UNION SELECT castfunc FROM pg_cast)
    OR {_LISTED} AND p.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')))"""
IS_SYSTEM = "c.relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^(pg_|information_schema$)')"
IS_FOREIGN = """c.oid IN (WITH RECURSIVE reaching (id) AS (
    SELECT ftrelid FROM pg_foreign_table UNION SELECT inhparent FROM pg_inherits, reaching WHERE inhrelid = id
    ) SELECT id FROM reaching)"""
# Or a user's own operator or function could take the place of one in sayso's queries.
OWN_PATH = "SET LOCAL search_path = pg_catalog"

_REPORTS = """SET LOCAL client_min_messages = log; SET LOCAL debug_pretty_print = off;
    SET LOCAL debug_print_parse = on; SET LOCAL debug_print_rewritten = on"""
_SILENCE = "SET LOCAL debug_print_parse = off; SET LOCAL debug_print_rewritten = off"
_FIELDS = {"function": "funcid|aggfnoid|winfnoid", "operator": "opno", "table": "relid"}
_WRITES = re.compile(r":commandType\s+(?!1\s)|:rowMarks\s+\(")


def refusal(connection: Connection, sql: str) -> str | None:
    """Why a statement may not run. It raises if the statement does not compile.

    The transaction keeps the locks that parsing takes, so no table or view can change before the query runs.
    """
    connection.execute_simple(_REPORTS)
    connection.notices.clear()
    connection.parse(sql)
    trees = [
        text for notice in connection.notices if (text := notice.get(b"D", b"")).lstrip(b"(")[:6] == b"{QUERY"
    ]
    connection.execute_simple(f"{_SILENCE}; SAVEPOINT guard; {OWN_PATH}")
    if len(trees) < 2:
        return "the server does not report what a query uses"
    # As written, and with its views and policies filled in. Any before these are from a type's own checks.
    written, expanded = (tree.decode(errors="replace") for tree in trees[-2:])
    if _WRITES.search(written) or _WRITES.search(expanded):
        return "only a read-only query is allowed"
    found = connection.json_rows(f"""
        SELECT p.proname || '() is not allowed in a read-only query' AS reason FROM pg_proc p
        WHERE {_calls(written)} AND NOT {IS_ALLOWED} OR {_calls(expanded)} AND p.provolatile = 'v' AND NOT {_BUILT_IN}
        UNION ALL SELECT c.relname || ' belongs to the server, not to the database' FROM pg_class c
        WHERE c.oid = {_any("table", written)} AND {IS_SYSTEM}
        UNION ALL SELECT c.relname || ' reads a file or another server' FROM pg_class c
        WHERE c.oid = {_any("table", expanded)} AND {IS_FOREIGN}""")
    connection.execute_simple("ROLLBACK TO guard")
    return found[0]["reason"] if found else None


def _any(kind: str, tree: str) -> str:
    found = set(re.findall(rf":(?:{_FIELDS[kind]})\s+([0-9]+)", tree))
    return f"ANY ('{{{','.join(sorted(found))}}}'::oid[])"


def _calls(tree: str) -> str:
    operators = f"ARRAY(SELECT oprcode::oid FROM pg_operator WHERE oid = {_any('operator', tree)})"
    return f"(p.oid = {_any('function', tree)} OR p.oid = ANY ({operators}))"
