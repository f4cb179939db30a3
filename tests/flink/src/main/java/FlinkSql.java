import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/** Runs a file of SQL on a mini cluster and prints what each query's changelog adds up to. */
public final class FlinkSql {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Pattern QUOTE_COMMENT_OR_END =
            Pattern.compile("'[^']*'|`[^`]*`|--[^\\n]*|/\\*.*?\\*/|;", Pattern.DOTALL);
    private static final Pattern QUERY = Pattern.compile("(?i)(SELECT|WITH)\\b");

    public static void main(String[] args) {
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        // Flink's threads outlive main, so both paths exit.
        try {
            run(Files.readString(Path.of(args[0])), out);
            System.exit(0);
        } catch (Exception failure) {
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                System.err.println(cause);
            }
            System.exit(1);
        }
    }

    private static void run(String script, PrintStream out) throws Exception {
        TableEnvironment flink = TableEnvironment.create(Configuration.fromMap(Map.of(
                "parallelism.default", "1",
                "restart-strategy.type", "none",
                "table.local-time-zone", "UTC",
                "table.dml-sync", "true",
                "rest.bind-address", "127.0.0.1",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1")));
        for (String statement : statements(script)) {
            TableResult result = flink.executeSql(statement);
            if (QUERY.matcher(statement).lookingAt()) {
                out.println("[" + String.join(",", materialise(result)) + "]");
            }
        }
    }

    /** Splits at semicolons outside quotes and comments, and drops line comments. Block comments may be hints. */
    private static List<String> statements(String script) {
        String marked = QUOTE_COMMENT_OR_END.matcher(script).replaceAll(found ->
                found.group().equals(";") ? "\0" : found.group().startsWith("--") ? "" : "$0");
        return Arrays.stream(marked.split("\0")).map(String::strip).filter(text -> !text.isEmpty()).toList();
    }

    /** The rows that remain, sorted. Retractions are counted, as they may overtake rows of other partitions. */
    private static List<String> materialise(TableResult result) throws Exception {
        List<String> columns = result.getResolvedSchema().getColumnNames();
        Map<String, Integer> counts = new TreeMap<>();
        try (CloseableIterator<Row> changes = result.collect()) {
            while (changes.hasNext()) {
                Row change = changes.next();
                boolean adds = change.getKind() == RowKind.INSERT || change.getKind() == RowKind.UPDATE_AFTER;
                counts.merge(toJson(columns, change), adds ? 1 : -1, Integer::sum);
            }
        }
        List<String> rows = new ArrayList<>();
        counts.forEach((row, count) -> {
            if (count < 0) {
                throw new IllegalStateException("the changelog retracts a row that it never added: " + row);
            }
            rows.addAll(Collections.nCopies(count, row));
        });
        return rows;
    }

    private static String toJson(List<String> columns, Row row) throws Exception {
        Map<String, String> cells = new LinkedHashMap<>();
        for (int i = 0; i < columns.size(); i++) {
            cells.put(columns.get(i), text(row.getField(i)));
        }
        return JSON.writeValueAsString(cells);
    }

    private static String text(Object value) {
        if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        }
        if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        }
        if (value instanceof Object[] array) {
            return Arrays.deepToString(array);
        }
        return value == null ? null : value.toString();
    }
}
