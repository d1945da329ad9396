"""What libibmad, the diagnostics and OpenSM call our fields, where it is more than case and underscores.

`a+b` is one number that the tool makes of two neighbouring fields.
"""

import functools

from iblayers.declare.fields import plain_name
from iblayers.declare.layer import LAYERS

_LABELS = {
    "node_info": """BaseVers=base_version ClassVers=class_version SystemGuid=system_image_guid
        sys_guid=system_image_guid
        Guid=node_guid PartCap=partition_cap DevId=device_id port_num=local_port
        port_num_vendor_id=local_port+vendor_id""",
    "node_description": "NodeDescription=text description=text NodeDesc=text",
    "port_info": """subnet_prefix=gid_prefix base_lid=lid master_sm_base_lid=sm_lid CapMask=capability_mask
        local_port_num=local_port LinkState=state PhysLinkState=physical_state LinkDownDefState=link_down_state
        ProtectBits=m_key_protect m_key_protect_bits=m_key_protect InitReply=init_type_reply OperVLs=operational_vls
        PartEnforceInb=enforce_partitions_in PartEnforceOutb=enforce_partitions_out FilterRawInb=filter_raw_in
        FilterRawOutb=filter_raw_out McastPkeyTrapSuppressionEnabled=mcast_p_key_trap_suppression
        mcast_pkey_trap_suppr=mcast_p_key_trap_suppression RespTimeVal=resp_time resp_time_value=resp_time
        LocalPhysErr=local_phy_errors OverrunErr=overrun_errors RoundTrip=link_round_trip port_state=state
        link_round_trip_latency=link_round_trip state_info2=physical_state+link_down_state
        link_speed=link_speed_active+link_speed_enabled mtu_smsl=neighbor_mtu+sm_sl vl_cap_init_type=vl_cap+init_type
        init_rep_mtu_cap=init_type_reply+mtu_cap vl_stall_life=vl_stall_count+hoq_life
        vl_enforce=operational_vls+enforce_partitions_in+enforce_partitions_out+filter_raw_in+filter_raw_out
        error_threshold=local_phy_errors+overrun_errors""",
    "port_info_record": "EndPortLid=lid PortNum=port",
    "port_info_ext": """CapMask=capability_mask FDRFECModeSupported=fdr_fec_supported FDRFECModeEnabled=fdr_fec_enabled
        EDRFECModeSupported=edr_fec_supported EDRFECModeEnabled=edr_fec_enabled""",
    "switch_info": """McastFdbCap=multicast_fdb_cap DefPort=default_port DefMcastPrimPort=default_multicast_primary_port
        DefMcastNotPrimPort=default_multicast_other_port DefaultMulticastNotPrimaryPort=default_multicast_other_port
        StateChange=port_state_change OptSLtoVLMapping=optimized_sl_to_vl PartEnforceCap=partition_enforcement_cap
        InboundPartEnf=can_enforce_in OutboundPartEnf=can_enforce_out FilterRawInbound=can_filter_raw_in
        FilterRawOutbound=can_filter_raw_out lin_cap=linear_fdb_cap rand_cap=random_fdb_cap mcast_cap=multicast_fdb_cap
        lin_top=linear_fdb_top def_mcast_pri_port=default_multicast_primary_port mcast_top=multicast_fdb_top
        def_mcast_not_port=default_multicast_other_port life_state=life_time+port_state_change+optimized_sl_to_vl
        LifeTimeValue/PortStateChange/OpSL2VL=life_time+port_state_change+optimized_sl_to_vl
        partition_enf_cap=partition_enforcement_cap enforce_cap=partition_enforcement_cap""",
    "sm_info": """ActCount=activity_count SMState=state SmInfoGuid=guid SmInfoKey=sm_key SmActivity=activity_count
        SmPriority=priority pri_state=priority+state""",
    "notice": """NoticeIsGeneric=is_generic NoticeType=type NoticeProducerType=producer NoticeTrapNumber=trap_number
        NoticeIssuerLID=issuer_lid NoticeToggle=toggle NoticeCount=count prod_type=producer trap_num=trap_number""",
    "trap": """new_cap_mask=capability_mask change_flags=changes cap_mask2=capability_mask2 local_changes=other_changes
        sw_lid=lid""",
    "inform_info": "trap_type=type trap_num=trap_number resp_time_val=resp_time node_type=producer",
    "inform_info_record": "SubscriberEnum=enum",
    "class_port_info": """base_ver=base_version class_ver=class_version cap_mask=capability_mask RespTimeVal=resp_time
        ResponseTimeValue=resp_time RedirectTC=redirect_traffic_class RedirectFL=redirect_flow_label
        TrapTC=trap_traffic_class TrapFL=trap_flow_label TrapHL=trap_hop_limit redir_gid=redirect_gid
        redir_lid=redirect_lid redir_pkey=redirect_p_key redir_qkey=redirect_q_key""",
    "path_record": """hop_flow_raw=raw_traffic+reserved1+flow_label+hop_limit tclass=traffic_class
        num_path_revers=reversible+num_paths num_path=reversible+num_paths mtu=mtu_selector+mtu rate=rate_selector+rate
        pkt_life=packet_life_selector+packet_life qos_class_sl=qos_class+sl""",
    "multi_path_record": """tclass=traffic_class num_path=reversible+num_paths mtu=mtu_selector+mtu
        qos_class_sl=qos_class+sl
        rate=rate_selector+rate pkt_life=packet_life_selector+packet_life service_id_8msb=service_id_high
        service_id_56lsb=service_id_low independence=independence+reserved2""",
    "mc_member_record": """TClass=traffic_class mtu=mtu_selector+mtu rate=rate_selector+rate HopLimit=hop_limit
        pkt_life=packet_life_selector+packet_life sl_flow_hop=sl+flow_label+hop_limit scope_state=scope+join_state
        SLFlowLabelHopLimit=sl+flow_label+hop_limit""",
    "service_record": """ServiceGID=gid ServiceP_Key=p_key ServiceLease=lease service_data8=data8 service_data16=data16
        service_data32=data32 service_data64=data64""",
    "link_record": "from_port_num=from_port to_port_num=to_port",
    "lft_record": "block_num=block",
    "guid_info_record": "block_num=block",
    "p_key_table_record": "block_num=block port_num=port",
    "vl_arbitration_record": "block_num=block port_num=port",
    "sl_to_vl_record": "in_port_num=in_port out_port_num=out_port",
    "io_unit_info": "controller_list=controllers diag_rom=flags",
    "io_controller_profile": """ioc_guid=guid vend_id=vendor_id+reserved1 dev_id=device_id dev_ver=device_version
        subsys_vend_id=subsystem_vendor_id+reserved3 subsys_id=subsystem_id protocol_ver=protocol_version
        send_msg_depth=send_depth rdma_read_depth=read_depth send_msg_size=send_size ctrl_ops_cap=operations
        num_svc_entries=service_entries""",
    "service_entry": "name=service_name id=service_id",
    **dict.fromkeys(
        ("port_counters", "port_counters_ext"),
        """SymbolErrorCounter=symbol_errors LinkErrorRecoveryCounter=link_error_recoveries LinkDownedCounter=link_downed
        ExcessiveBufferOverrunErrors=excessive_buffer_overruns""",
    ),
    "port_rcv_error_details": """PortLocalPhysicalErrors=local_physical_errors PortMalformedPktErrors=malformed_packets
        PortBufferOverrunErrors=buffer_overruns PortDLIDMappingErrors=dlid_mapping_errors
        PortVLMappingErrors=vl_mapping_errors PortLoopingErrors=looping_errors""",
    "port_xmit_discard_details": """PortInactiveDiscards=inactive_discards PortNeighborMTUDiscards=neighbor_mtu_discards
        PortSwLifetimeLimitDiscards=lifetime_discards PortSwHOQLifetimeLimitDiscards=hoq_lifetime_discards""",
    "port_op_rcv_counters": "PortOpRcvPkts=packets PortOpRcvData=words",
    "port_flow_ctl_counters": "PortXmitFlowPkts=xmit PortRcvFlowPkts=rcv",
    "port_rcv_con_ctrl": "PortPktRcvFECN=fecn PortPktRcvBECN=becn",
    "port_xmit_con_ctrl": "PortXmitTimeCong=congested_time",
    "congestion_info": "CongestionInfo=features",
    "congestion_key_info": "CC_KeyProtectBit=protect CC_KeyLeasePeriod=lease_period CC_KeyViolations=violations",
    "congestion_log.switch_event": "",
    "congestion_log.ca_event": """Local_QP_CN_Entry=local_qp SL_CN_Entry=sl Service_Type_CN_Entry=service_type
        Remote_QP_Number_CN_Entry=remote_qp Local_LID_CN=local_lid Remote_LID_CN_Entry=remote_lid
        Timestamp_CN_Entry=timestamp""",
}  # fmt: skip


def layers(key):
    return [layer for layer in LAYERS if layer.key == key]


@functools.cache
def fields_for(layer, label):
    """The fields behind a tool's label; empty if it is not one of this layer's."""
    pairs = (pair.split("=") for pair in _LABELS.get(layer.key, "").split())
    known = {plain_name(name): name for name in layer.fields} | {plain_name(theirs): ours for theirs, ours in pairs}
    names = known.get(plain_name(label), "").split("+")
    return [layer.fields[name] for name in names] if set(names) <= set(layer.fields) else []
