use ordlog_protocol::keys::KeyHash::{Crc32, Fnv1a, Murmur2};

#[test]
fn keys_land_where_other_clients_put_them() {
    for (key, expected) in [("acc-1", [9, 5, 5]), ("acc-2", [8, 4, 3]), ("acc-3", [11, 15, 5]), ("acc-42", [1, 13, 0])]
    {
        let key = key.as_bytes();
        assert_eq!([Murmur2.partition(key, 12), Murmur2.partition(key, 16), Crc32.partition(key, 12)], expected);
    }
    // FNV-1a of "a" is 0xe40c292c, which Sarama reads as a negative number and negates.
    assert_eq!(Fnv1a.partition(b"a", i32::MAX), 0x1bf3_d6d4);
}

#[test]
fn growth_moves_a_known_number_of_keys() {
    let keys: Vec<_> = (0..100_000).map(|account| format!("acc-{account}").into_bytes()).collect();
    let moved = |count| keys.iter().filter(|key| Murmur2.partition(key, 12) != Murmur2.partition(key, count)).count();
    assert_eq!([moved(16), moved(24), moved(13)], [75_162, 50_302, 92_483]);
}
