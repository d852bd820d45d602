package differential.wire;

import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.common.message.RequestHeaderData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.types.BoundField;
import org.apache.kafka.common.protocol.types.Field;
import org.apache.kafka.common.protocol.types.Schema;
import org.apache.kafka.common.protocol.types.TaggedFields;
import org.apache.kafka.common.protocol.types.Type;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.requests.RequestUtils;

/** Fills Kafka's generated request classes from a {@link Request} and lets them write the bytes. */
public final class Encoder {
    private Encoder() {}

    /** The header and body, without the length prefix. */
    public static byte[] encode(Request request, int correlationId) {
        short version = request.version().shortValue();
        ApiMessage body = request.api().messageType.newRequest();
        try {
            fill(body, request.api().messageType.requestSchemas()[version], request.fields());
        } catch (ReflectiveOperationException e) {
            throw new IllegalArgumentException("cannot build " + request, e);
        }
        RequestHeaderData header = new RequestHeaderData()
                .setRequestApiKey(request.api().id)
                .setRequestApiVersion(version)
                .setCorrelationId(correlationId)
                .setClientId(request.clientId());
        ByteBuffer buffer = RequestUtils.serialize(header, request.api().requestHeaderVersion(version), body, version);
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return bytes;
    }

    private static Object fill(Object struct, Schema schema, Map<?, ?> fields) throws ReflectiveOperationException {
        Map<String, Type> inVersion = fieldTypes(schema);
        for (Map.Entry<?, ?> field : fields.entrySet()) {
            // The setter is looked up first so that a misspelt field fails in every version.
            Method setter = setter(struct, (String) field.getKey());
            Type type = inVersion.get(normalise((String) field.getKey()));
            if (type != null) {
                setter.invoke(struct, convert(field.getValue(), setter.getGenericParameterTypes()[0], type));
            }
            if (field.getValue() instanceof Topic topic && inVersion.containsKey("topicid")) {
                setter(struct, "topicId").invoke(struct, topic.id());
            }
        }
        return struct;
    }

    private static Object convert(Object value, java.lang.reflect.Type target, Type type)
            throws ReflectiveOperationException {
        if (value instanceof Collection<?> elements) {
            return convertAll(elements, target, type.arrayElementType().orElseThrow());
        }
        if (value instanceof Map<?, ?> fields) {
            return fill(((Class<?>) target).getConstructor().newInstance(), (Schema) type, fields);
        }
        if (value instanceof Number number) {
            return narrow(number, target);
        }
        if (value instanceof Topic topic) {
            return topic.name();
        }
        if (value instanceof String text && target == byte[].class) {
            return text.getBytes(StandardCharsets.UTF_8);
        }
        if (value instanceof byte[] bytes && target == ByteBuffer.class) {
            return ByteBuffer.wrap(bytes);
        }
        if (value instanceof byte[] bytes && target != byte[].class) {
            return MemoryRecords.readableRecords(ByteBuffer.wrap(bytes));
        }
        return value;
    }

    private static Object convertAll(Collection<?> elements, java.lang.reflect.Type target, Type elementType)
            throws ReflectiveOperationException {
        if (target instanceof ParameterizedType list) {
            List<Object> converted = new ArrayList<>();
            for (Object element : elements) {
                converted.add(convert(element, list.getActualTypeArguments()[0], elementType));
            }
            return converted;
        }
        // Arrays with a key field have a generated collection class of their own.
        Class<?> keyed = (Class<?>) target;
        Object converted = keyed.getConstructor().newInstance();
        var elementClass = ((ParameterizedType) keyed.getGenericSuperclass()).getActualTypeArguments()[0];
        for (Object element : elements) {
            Collection.class.getMethod("add", Object.class).invoke(converted, convert(element, elementClass, elementType));
        }
        return converted;
    }

    private static Object narrow(Number number, java.lang.reflect.Type target) {
        if (target == byte.class || target == Byte.class) {
            return number.byteValue();
        }
        if (target == double.class) {
            return number.doubleValue();
        }
        if (target == short.class || target == Short.class) {
            return number.shortValue();
        }
        if (target == int.class || target == Integer.class) {
            return number.intValue();
        }
        return number.longValue();
    }

    private static Method setter(Object struct, String field) throws NoSuchMethodException {
        for (Method method : struct.getClass().getMethods()) {
            if (method.getName().equalsIgnoreCase("set" + field)) {
                return method;
            }
        }
        throw new NoSuchMethodException(struct.getClass().getSimpleName() + " has no field " + field);
    }

    private static Map<String, Type> fieldTypes(Schema schema) {
        Map<String, Type> types = new HashMap<>();
        for (BoundField bound : schema.fields()) {
            Collection<Field> fields =
                    bound.def.type instanceof TaggedFields tagged ? tagged.fields().values() : List.of(bound.def);
            fields.forEach(field -> types.put(normalise(field.name), field.type));
        }
        return types;
    }

    /** Schemas spell names in snake case, and the classes in camel case. */
    private static String normalise(String name) {
        return name.replace("_", "").toLowerCase(Locale.ROOT);
    }
}
