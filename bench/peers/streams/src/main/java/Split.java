import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.Reader;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Sends each canal-json message to its table's topic, keyed by its primary key. It parses a message
 * once and forwards the original bytes. Arguments: a properties file, the input topic, the output prefix.
 */
public final class Split {
    private static final ObjectMapper JSON = new ObjectMapper();

    private record Routed(String topic, byte[] message) {}

    public static void main(String[] args) throws IOException {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(args[0]))) {
            settings.load(file);
        }
        Serde<Routed> original = Serdes.serdeFrom((topic, routed) -> routed.message(), Routed::new);
        StreamsBuilder topology = new StreamsBuilder();
        topology.stream(args[1], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .map((key, message) -> route(args[2], message))
                .to((key, routed, context) -> routed.topic(), Produced.with(Serdes.ByteArray(), original));
        KafkaStreams streams = new KafkaStreams(topology.build(), settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static KeyValue<byte[], Routed> route(String prefix, byte[] message) {
        try {
            JsonNode change = JSON.readTree(message);
            var key = JSON.createObjectNode();
            for (JsonNode column : change.get("pkNames")) {
                key.set(column.asText(), change.get("data").get(0).get(column.asText()));
            }
            return KeyValue.pair(JSON.writeValueAsBytes(key), new Routed(prefix + change.get("table").asText(), message));
        } catch (IOException malformed) {
            throw new UncheckedIOException(malformed);
        }
    }
}
